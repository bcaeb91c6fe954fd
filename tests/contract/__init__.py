"""What every engine must do. Each test runs for every pair of source and destination."""
