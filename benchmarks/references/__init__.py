"""Independent implementations that tests and benchmarks compare neoljax with."""
