//! Less to load, since a run starts this program twice. Where this machine's compiler and C library can, the unwinder
//! is linked in, the relocations are packed, and the functions that a usual run calls lie side by side.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

const FIRST_CALLS: &str = "data/first-calls.txt";
const READS_PACKED_RELOCATIONS: (u32, u32) = (2, 36);

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed={FIRST_CALLS}");
    println!("cargo::rerun-if-changed=build.rs");
    if variable("HOST") != variable("TARGET") || variable("CARGO_CFG_TARGET_ENV") != "gnu" {
        return Ok(());
    }
    let found = Command::new("cc").arg("-print-file-name=libgcc_eh.a").output().map(|output| output.stdout);
    if Path::new(String::from_utf8_lossy(&found.unwrap_or_default()).trim()).is_absolute() {
        println!("cargo::rustc-link-lib=static:-bundle,+whole-archive=gcc_eh");
    }
    if glibc_version().is_some_and(|version| version >= READS_PACKED_RELOCATIONS) {
        pass_if_it_links("-Wl,-z,pack-relative-relocs")?;
    }
    if variable("PROFILE") == "release" && variable("CARGO_CFG_TARGET_ARCH") == "x86_64" {
        let (names, script) = (std::fs::read_to_string(FIRST_CALLS)?, output("first-calls.ld"));
        let sections: String =
            names.lines().map(|name| format!("*(.text.{name} .text.unlikely.{name})\n")).collect();
        std::fs::write(
            &script,
            format!("SECTIONS {{ .text.first : {{\n{sections}}} }} INSERT BEFORE .text;\n"),
        )?;
        pass_if_it_links(&format!("-T{}", script.display()))?;
    }
    Ok(())
}

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_default()
}

fn output(name: &str) -> PathBuf {
    Path::new(&variable("OUT_DIR")).join(name)
}

/// Not every linker takes it.
fn pass_if_it_links(argument: &str) -> io::Result<()> {
    std::fs::write(output("trial.rs"), "fn main() {}")?;
    let mut trial = Command::new(variable("RUSTC"));
    trial.arg(output("trial.rs")).arg("-o").arg(output("trial")).arg(format!("-Clink-arg={argument}"));
    let is_usual = variable("CARGO_ENCODED_RUSTFLAGS").is_empty() && variable("RUSTC_LINKER").is_empty();
    if is_usual && trial.output()?.status.success() {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
    Ok(())
}

fn glibc_version() -> Option<(u32, u32)> {
    let said =
        String::from_utf8(Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?.stdout).ok()?;
    let mut numbers = said.trim().strip_prefix("glibc ")?.split('.').map(str::parse);
    numbers.next()?.ok().zip(numbers.next()?.ok())
}
