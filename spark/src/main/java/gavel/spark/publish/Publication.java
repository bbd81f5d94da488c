package gavel.spark.publish;

/** A publish entry of the log, with all that is needed to carry it out. */
record Publication(Layout layout, String entryDirectory, Changes changes) {}
