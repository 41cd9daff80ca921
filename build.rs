//! Link flags that keep the agent's resident memory small. They are LLD's, which `make dist` links with.

fn main() {
    println!("cargo::rerun-if-changed=scripts/code-order.ld");
    if std::env::var("RUSTC_LINKER").is_ok_and(|linker| linker == "rust-lld") {
        println!("cargo::rustc-link-arg-bins=--script={}/scripts/code-order.ld", env!("CARGO_MANIFEST_DIR"));
        // Each start reads all relocations.
        println!("cargo::rustc-link-arg-bins=--pack-dyn-relocs=relr");
    }
}
