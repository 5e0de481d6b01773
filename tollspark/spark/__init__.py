"""Moving posts with Spark, and the stages of a job that need it."""
