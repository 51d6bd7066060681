//! The three back ends side by side: start-up and file speed.

use std::io::Read;
use std::process::Stdio;
use std::time::Instant;

use caisson_testkit::World;

use crate::contenders::{GRANTS, KEY};
use crate::figures::{at_most, quantile};

const ROUNDS: usize = 30;
const IN_A_ROW: usize = 10;
const SLOW_ROUNDS: usize = 5;
const NAMESPACES: &str = "--backend namespaces";
const LANDLOCK: &str = "--backend landlock --accept-weaker";
const VM: &str = "--backend vm";
const WORK: [(&str, &str); 3] = [
    ("git status", "git status --porcelain"),
    ("unpack", "mkdir new; tar -C new -xf files.tar"),
    ("read 256 MiB", "cat large"),
];

pub(crate) fn measure(world: &World) {
    world.configure("vm.kernel = '/home/vm/vmlinuz'");
    world.shell("git init -q --template=").ok();
    start_up(world);
    files(world);
}

fn start_up(world: &World) {
    let contenders = [NAMESPACES, LANDLOCK, "--backend namespaces --staged", "--backend landlock --staged"];
    let start = |flags: &str| {
        let mut command = world.command("caisson");
        command.args(["run", "--quiet"]).args(GRANTS).args(flags.split(' ')).arg("echo").env("KEY", KEY);
        let start = Instant::now();
        let mut run = command.stdout(Stdio::piped()).spawn().unwrap();
        run.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        let until_output = start.elapsed();
        assert!(run.wait().unwrap().success(), "{flags} failed");
        [until_output, start.elapsed()].map(|time| time.as_secs_f64() * 1000.0)
    };
    let medians = |samples: &[[f64; 2]]| {
        [0, 1].map(|at| quantile(&mut samples.iter().map(|it| it[at]).collect::<Vec<_>>(), 0.5))
    };
    let mut samples = contenders.map(|_| Vec::new());
    for _ in 0..ROUNDS {
        for (flags, samples) in contenders.iter().zip(&mut samples) {
            samples.extend((0..IN_A_ROW).map(|_| start(flags)));
        }
    }
    println!(
        "{:<20}{:>16}{:>14}{:>22}",
        "Starting `echo`", "namespaces, ms", "x, landlock", "the same, to its exit"
    );
    for (mode, pair) in ["live", "staged"].iter().zip(samples.chunks(2)) {
        let ([started, ended], [landlock_started, landlock_ended]) = (medians(&pair[0]), medians(&pair[1]));
        let (ratio, to_exit) = (landlock_started / started, landlock_ended / ended);
        println!(
            "{mode:<20}{started:>16.1}{ratio:>14.2}{ended:>14.1}{to_exit:>8.2}   {}",
            at_most(ratio, 1.0)
        );
    }
    let seconds = medians(&[VM; SLOW_ROUNDS].map(start))[0] / 1000.0;
    println!("vm, emulated: {seconds:.2} s   {}", at_most(seconds, 5.0));
}

fn files(world: &World) {
    let set_up = "for d in $(seq 50); do mkdir -p tree/$d; (cd tree/$d; seq 100 | split -l 1); done; tar -cf files.tar tree/1?
        head -c 256M /dev/urandom > large; git add tree; git -c user.name=B -c user.email=b@x.test commit -qm all; sync";
    world.shell(set_up).ok();
    println!(
        "\n{:<44}{:>14}{:>12}{:>12}{:>10}",
        "Among 5,000 files, timed inside", "no sandbox, ms", "namespaces", "landlock", "vm"
    );
    for (label, work) in WORK {
        let script = format!(
            "for _ in $(seq {SLOW_ROUNDS}); do rm -rf new; a=$EPOCHREALTIME; {{ {work}; }} > /dev/null; echo $a $EPOCHREALTIME; done"
        );
        let median = |outcome: caisson_testkit::Outcome| {
            let span = |line: &str| {
                line.split(' ')
                    .filter_map(|it| it.parse::<f64>().ok())
                    .reduce(|from, to| (to - from) * 1000.0)
            };
            quantile(&mut outcome.ok().lines().filter_map(span).collect::<Vec<_>>(), 0.5)
        };
        let bare = median(world.shell(&script));
        let [namespaces, landlock, vm] =
            [NAMESPACES, LANDLOCK, VM].map(|flags| median(world.run(flags, &script)) / bare);
        println!("{label:<44}{bare:>14.1}{namespaces:>12.2}{landlock:>12.2}{vm:>10.1}");
    }
}
