//! The proportional set size of all that runs a shell, without that shell.

use caisson_testkit::{Going, World, descendants, field};

use crate::contenders::{Contender, GRANTS};
use crate::figures::at_most;
use crate::nginx::{self, CURL};

pub(crate) fn measure(world: &World) {
    nginx::start(world);
    world.configure("vm.kernel = '/home/vm/vmlinuz'");
    let mut contenders = Contender::all(world);
    contenders.extend([
        Contender::new("Caisson, landlock", "caisson run --backend landlock --accept-weaker").and(&GRANTS),
        Contender::new("Caisson, vm", "caisson run --backend vm").and(&GRANTS),
    ]);
    println!("{:<32}{:>12}{:>24}", "Own memory (PSS)", "MiB, idle", "after a secret's use");
    for (number, contender) in contenders.iter().enumerate() {
        let mut run = Going::in_shell(contender.command(world, "bash"));
        let idle = mebibytes(&run);
        run.does(&format!("{CURL} -o /dev/null https://terminated.test/small"));
        let used = mebibytes(&run);
        let verdict = if number == 0 { at_most(used, 8.0) } else { String::new() };
        println!("{:<32}{idle:>12.1}{used:>24.1}   {verdict}", contender.name);
        run.end();
    }
}

fn mebibytes(run: &Going) -> f64 {
    let mut processes = [vec![run.id()], descendants(run.id())].concat();
    let shell = processes.iter().rposition(|it| field(*it, "Name").is_some_and(|name| name == "bash"));
    shell.map(|shell| processes.remove(shell));
    let kibibytes = |pid: u32| {
        let text = std::fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).ok()?;
        text.lines()
            .find_map(|line| line.strip_prefix("Pss:")?.trim_end_matches("kB").trim().parse::<f64>().ok())
    };
    // One that has just ended has none.
    processes.into_iter().filter_map(kibibytes).sum::<f64>() / 1024.0
}
