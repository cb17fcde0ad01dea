//! Benchmarks of cairnlog beside other durable logs and the bare device.
