#![no_main]

libfuzzer_sys::fuzz_target!(|input: &str| hostgate::fuzzing::selector(input));
