package gavel.spark.exchange;

import org.apache.spark.sql.execution.exchange.ShuffleExchangeExec;

/** The constructor of an exchange, which differs between Spark lines. */
class ExchangeBase extends ShuffleExchangeExec {
  ExchangeBase(ShuffleExchangeExec stock) {
    super(stock.outputPartitioning(), stock.child(), stock.shuffleOrigin(), stock.advisoryPartitionSize(),
        stock.pipelined());
  }
}
