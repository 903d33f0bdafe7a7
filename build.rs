fn main() {
    // `include_dir!` does not tell Cargo what it embeds.
    println!("cargo::rerun-if-changed=examples-repo");
    println!("cargo::rerun-if-changed=src/server/assets");
    println!("cargo::rerun-if-changed=schemas/heat/types");
}
