//! Stamps the extension with a checksum of its sources, which `lamprey.extension` compares.

fn main() {
    let mut checksum = 0;
    for folder in ["../core/src", "src"] {
        println!("cargo::rerun-if-changed={folder}");
        for path in glob::glob(&format!("{folder}/**/*.rs")).expect("a valid pattern") {
            let source = std::fs::read(path.expect("a readable folder")).expect("a readable file");
            checksum ^= crc32fast::hash(&source);
        }
    }
    println!("cargo::rustc-env=SOURCE_CHECKSUM={checksum}");
}
