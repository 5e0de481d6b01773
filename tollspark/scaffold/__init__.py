"""`tollspark init`: a starting configuration, from a look at the files. No Spark."""
