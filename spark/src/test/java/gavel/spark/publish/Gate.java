package gavel.spark.publish;

import java.lang.reflect.InvocationHandler;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Proxy;
import java.util.concurrent.Callable;
import java.util.function.BiPredicate;
import java.util.function.Predicate;

/** Counts a driver's steps, and holds all its threads once any of them reaches a certain one. */
final class Gate {
  /** An Error, since the driver would clean up after an exception. */
  static final class Killed extends Error {}

  /** Hears of each call that has returned, before the driver can be held again. */
  interface Observer {
    void called(String method, Object[] arguments, Object result);
  }

  private final BiPredicate<Integer, String> holdsAt;
  private int steps;
  private int inFlight;
  private String heldAt;
  private boolean opened;
  private boolean dead;
  private boolean ended;

  private Gate(BiPredicate<Integer, String> holdsAt) {
    this.holdsAt = holdsAt;
  }

  static Gate never() {
    return new Gate((number, name) -> false);
  }

  static Gate at(int step) {
    return new Gate((number, name) -> number == step);
  }

  /** Holds at the first step whose name matches, as in "before rename /data/out/a". */
  static Gate at(String regex) {
    return when(name -> name.matches(regex));
  }

  static Gate when(Predicate<String> isStep) {
    return new Gate((number, name) -> isStep.test(name));
  }

  /** Puts a step before and after each call. A default method is no step itself, but the calls that it makes are. */
  <T> T around(Class<T> type, T target, Observer observer) {
    return type.cast(Proxy.newProxyInstance(type.getClassLoader(), new Class<?>[] {type}, (proxy, method, arguments) -> {
      if (target.getClass().getMethod(method.getName(), method.getParameterTypes()).isDefault()) {
        return InvocationHandler.invokeDefault(proxy, method, arguments);
      }
      try {
        return call(method.getName() + " " + arguments[0], () -> {
          Object result = method.invoke(target, arguments);
          observer.called(method.getName(), arguments, result);
          return result;
        });
      } catch (InvocationTargetException e) {
        throw e.getCause();
      }
    }));
  }

  <T> T call(String name, Callable<T> call) throws Exception {
    synchronized (this) {
      step("before " + name);
      inFlight++;
    }
    try {
      return call.call();
    } finally {
      synchronized (this) {
        inFlight--;
        notifyAll();
        step("after " + name);
      }
    }
  }

  synchronized void step(String name) throws InterruptedException {
    if (heldAt == null && holdsAt.test(steps++, name)) {
      heldAt = name;
      notifyAll();
    }
    while (heldAt != null && !opened) {
      wait();
    }
    if (dead) {
      throw new Killed();
    }
  }

  /** Gives the step at which the driver is held with no call in flight, or null if it has ended first. */
  synchronized String awaitHold() throws InterruptedException {
    while (!ended && (heldAt == null || inFlight > 0)) {
      wait();
    }
    return heldAt;
  }

  synchronized void open() {
    opened = true;
    notifyAll();
  }

  /** The driver stays held. Once the gate opens, each of its steps fails. */
  synchronized void kill() {
    dead = true;
  }

  synchronized void end() {
    ended = true;
    notifyAll();
  }

  synchronized boolean isDead() {
    return dead;
  }

  /** The number of steps taken, up to the one at which the driver was held, if it was. */
  synchronized int steps() {
    return steps;
  }
}
