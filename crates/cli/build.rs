//! Less to load, since a run starts this program twice. Where this machine's compiler and C library can, the unwinder
//! is linked in, the relocations are packed, and the functions that a usual run calls lie side by side.

use std::path::Path;
use std::process::Command;

const FIRST_CALLS: &str = "data/first-calls.txt";
const READS_PACKED_RELOCATIONS: (u32, u32) = (2, 36);

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed={FIRST_CALLS}");
    println!("cargo::rerun-if-changed=build.rs");
    let variable = |name| std::env::var(name).unwrap_or_default();
    let is_native = variable("HOST") == variable("TARGET") && variable("CARGO_CFG_TARGET_ENV") == "gnu";
    let found = Command::new("cc").arg("-print-file-name=libgcc_eh.a").output().map(|output| output.stdout);
    if is_native && Path::new(String::from_utf8_lossy(&found.unwrap_or_default()).trim()).is_absolute() {
        println!("cargo::rustc-link-lib=static:-bundle,+whole-archive=gcc_eh");
    }
    // Not every linker can.
    let has_usual_linker =
        variable("CARGO_ENCODED_RUSTFLAGS").is_empty() && variable("RUSTC_LINKER").is_empty();
    if is_native
        && has_usual_linker
        && glibc_version().is_some_and(|version| version >= READS_PACKED_RELOCATIONS)
    {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
    if is_native
        && has_usual_linker
        && variable("PROFILE") == "release"
        && variable("CARGO_CFG_TARGET_ARCH") == "x86_64"
    {
        let script = Path::new(&variable("OUT_DIR")).join("first-calls.ld");
        let sections: String = std::fs::read_to_string(FIRST_CALLS)?
            .lines()
            .map(|name| format!("*(.text.{name} .text.unlikely.{name})\n"))
            .collect();
        std::fs::write(
            &script,
            format!("SECTIONS {{ .text.first : {{\n{sections}}} }} INSERT BEFORE .text;\n"),
        )?;
        println!("cargo::rustc-link-arg-bins=-T{}", script.display());
    }
    Ok(())
}

fn glibc_version() -> Option<(u32, u32)> {
    let said =
        String::from_utf8(Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?.stdout).ok()?;
    let mut numbers = said.trim().strip_prefix("glibc ")?.split('.').map(str::parse);
    numbers.next()?.ok().zip(numbers.next()?.ok())
}
