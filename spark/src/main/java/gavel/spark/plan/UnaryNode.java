package gavel.spark.plan;

/** What Scala would generate for a plan node whose one field is its child. */
public abstract class UnaryNode extends PlanBase {
  @Override
  public int productArity() {
    return 1;
  }

  @Override
  public Object productElement(int index) {
    return child();
  }

  @Override
  public boolean canEqual(Object other) {
    return getClass().isInstance(other);
  }
}
