//! Stops a build for another system with one sentence, in place of many errors.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system != "linux") {
        println!(
            "cargo::error=cairnlog runs only on Linux: build it in a Linux container or virtual machine."
        );
    }
}
