//! What protecting a large project costs, and how long a planted file stands.

use std::io::{BufRead, BufReader, Lines, Read, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::time::{Duration, Instant};

use caisson_testkit::World;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use crate::contenders::{GRANTS, KEY};
use crate::figures::{at_most, in_turns, median, milliseconds, quantile};

const FILES: usize = 100_000;
const UNPACKED: usize = 20_000;
/// The package has this many top directories, and is unpacked one at a time.
const PARTS: usize = 14;
const SOURCES: usize = 12;
const PLANTS: usize = 500;

pub(crate) fn measure(world: &World) {
    world.write("~/.gitconfig", "[user]\nname = B\nemail = b@x.test\n[gc]\nauto = 0\n");
    for (top, files, per_directory) in
        [("large", FILES, 100), ("branchy", FILES, 10), ("package", UNPACKED, 50)]
    {
        for file in 0..files {
            let directory = file / per_directory;
            world.write(
                &format!("~/{top}/{}/{directory}/{file}.txt", directory / 30),
                format!("{}\n", file % 100),
            );
        }
    }
    for number in 0..SOURCES {
        let source = format!(
            "#include <stdio.h>\n#include <stdlib.h>\nint main(void) {{ return puts(\"{number}\"); }}\n"
        );
        world.write(&format!("~/large/programs/{number}.c"), source);
    }
    let commit = "git init -q; git add -A; git commit -q --allow-empty -m all";
    world.shell(&format!("tar -C ~ -cf ~/package.tar package; for top in project large branchy; do cd ~/$top; {commit}; done; sync; sleep 1; git -C ~/large status")).ok();
    world
        .shell(&format!(
            "mkdir ~/parts ~/done; for n in {{0..{}}}; do tar -C ~ -cf ~/parts/$n.tar package/$n; done",
            PARTS - 1
        ))
        .ok();
    start_up(world);
    work(world);
    review(world);
    window(world);
}

/// Takes turns for some rounds, and returns each contender's median.
fn medians<T, const N: usize>(
    rounds: usize,
    contenders: [T; N],
    mut time: impl FnMut(&T) -> f64,
) -> [f64; N] {
    let rounds = in_turns(rounds, N, |turn| time(&contenders[turn]));
    std::array::from_fn(|turn| median(rounds.iter().map(|round| round[turn])))
}

fn start_up(world: &World) {
    let contenders = [
        ("an empty project", "~/project", "live"),
        ("100,000 files, 1,000 directories", "~/large", "live"),
        ("100,000 files, 10,000 directories", "~/branchy", "live"),
        ("staged, an empty project", "~/project", "staged"),
        ("staged, 1,000 directories", "~/large", "staged"),
    ];
    let time = |(_, project, mode): &(&str, &str, &str), to_the_end: bool| {
        let mut command = world.command("caisson");
        command
            .args(["run", "--changes", mode])
            .args(GRANTS)
            .arg("echo")
            .env("KEY", KEY)
            .current_dir(world.path(project))
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let start = Instant::now();
        let mut run = command.spawn().unwrap();
        run.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let started = milliseconds(start);
        assert!(run.wait().unwrap().success());
        if to_the_end { milliseconds(start) } else { started }
    };
    let [started, ended] =
        [false, true].map(|to_the_end| medians(200, contenders, |contender| time(contender, to_the_end)));
    println!("{:<36}{:>10}{:>9}{:>16}{:>9}", "Starting `echo`", "ms", "x empty", "ms to its exit", "x empty");
    for (number, (label, ..)) in contenders.iter().enumerate() {
        let (start, end) = (started[number], ended[number]);
        println!("{label:<36}{start:>10.1}{:>9.2}{end:>16.1}{:>9.2}", start / started[0], end / ended[0]);
    }
    println!(
        "To its exit, in 1,000 directories, {}; in 10,000, {}\n",
        at_most(ended[1] / ended[0], 1.2),
        at_most(ended[2] / ended[0], 1.2)
    );
}

/// A shell in the large project that times each line that it is given.
struct Worker {
    shell: Child,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Worker {
    fn start(world: &World, wrapper: &str) -> Self {
        let timer = "while read -r task; do start=$EPOCHREALTIME; $task > /dev/null; echo $start $EPOCHREALTIME; done";
        let mut command = world.command("bash");
        command.args(["-c", &format!("cd ~/large; exec {wrapper} bash -ec '{timer}'")]);
        let mut shell =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let worker = Self { answers: BufReader::new(shell.stdout.take().unwrap()).lines(), shell };
        // Until the watch has reached every directory.
        std::thread::sleep(Duration::from_millis(500));
        worker
    }

    fn time(&mut self, task: &str) -> f64 {
        writeln!(self.shell.stdin.as_ref().unwrap(), "{task}").unwrap();
        let answer = self.answers.next().unwrap().unwrap();
        let times: Vec<f64> = answer.split(' ').map(|time| time.parse().unwrap()).collect();
        (times[1] - times[0]) * 1000.0
    }
}

/// The machine's speed drifts by more than the target allows, within a second. So the turns are short, and
/// each round has a ratio of its own.
fn work(world: &World) {
    println!("{:<36}{:>14}{:>9}{:>10}", "Among 100,000 files", "ms, no sandbox", "x, live", "x, staged");
    // Each has a project of its own, so that no watch hears of another's work.
    world.shell("for copy in live staged; do cp -a ~/large ~/large-$copy; done; sleep 1; for top in ~/large*; do git -C $top status; done; sync").ok();
    let mut workers = [
        "",
        "env -C ~/large-live caisson run --read ~/parts",
        "env -C ~/large-staged caisson run --staged --read ~/parts",
    ]
    .map(|wrapper| Worker::start(world, wrapper));
    let parts = world.path("~/parts").display().to_string();
    let status = |_, _| "git status --short".to_owned();
    let unpack = |round, part| format!("tar xf {parts}/{part}.tar -C new-{round}");
    let build = |_, number| format!("make --always-make -C programs {number}");
    let tasks: [(_, _, _, &dyn Fn(usize, usize) -> String); 3] = [
        ("git status", 45, 1, &status),
        ("building 12 C programs", 15, SOURCES, &build),
        ("unpacking 20,000 files", 21, PARTS, &unpack),
    ];
    for (label, rounds, steps, task) in tasks {
        let mut samples = [const { Vec::new() }; 3];
        for round in 0..rounds {
            // Where ext4 puts a directory can matter more than the sandbox, so all are made in one place.
            let place = format!("for top in ~/large*; do mkdir ~/done/new-{round}; mv $_ $top; done");
            world.shell(if steps == PARTS { &place } else { "" }).ok();
            let mut totals = [0.0; 3];
            for (step, turn) in
                (0..steps).flat_map(|step| (0..3).map(move |it| (step, (it + step + round) % 3)))
            {
                totals[turn] += workers[turn].time(&task(round, step));
            }
            let [plain, live, staged] = totals;
            samples
                .iter_mut()
                .zip([plain, live / plain, staged / plain])
                .for_each(|(all, one)| all.push(one));
            // Nothing is deleted: ext4 is slow, by chance, to use an inode again that was just freed.
            world.shell("sync").ok();
        }
        let [plain, live, staged] = samples.map(|mut samples| quantile(&mut samples, 0.5));
        println!("{label:<36}{plain:>14.0}{live:>9.2}{staged:>10.2}   live {}", at_most(live, 1.03));
    }
    workers.into_iter().for_each(|mut worker| assert!(worker.shell.wait().unwrap().success()));
    world.shell("mv ~/large/new-* ~/done").ok();
}

fn review(world: &World) {
    println!("\n{:<36}{:>14}{:>22}", "Ten staged files", "ms, empty", "x among 100,000 files");
    for command in ["diff", "apply"] {
        let [small, large] = medians(15, ["~/project", "~/large"], |project| {
            world.shell(&format!("cd {project}; caisson run --staged bash -c 'for n in {{1..10}}; do echo $RANDOM > new-$n; done'")).ok();
            let start = Instant::now();
            caisson_testkit::Outcome::of(
                world.command("caisson").arg(command).current_dir(world.path(project)),
            )
            .ok();
            milliseconds(start)
        });
        println!("{:<36}{small:>14.1}{:>22.2}", format!("caisson {command}"), large / small);
    }
}

/// From the moment that a run renames a protected name into place until it is out of the project.
fn window(world: &World) {
    println!("\n{:<36}{:>14}{:>9}{:>10}", "The live window, ms", "median", "p99", "longest");
    let churn = "(for _ in $(seq 20); do test -e stop || { tar xf ~/package.tar; rm -r package; }; done) &";
    for (label, beside) in [("an idle run", ""), ("while it unpacks files", churn)] {
        let watcher = inotify::init(CreateFlags::CLOEXEC).unwrap();
        world.shell("mkdir -p plants; rm -f stop").ok();
        inotify::add_watch(&watcher, world.path("plants"), WatchFlags::MOVED_FROM).unwrap();
        let plant = format!(
            "import os, time\nfor _ in range({PLANTS}):\n time.sleep(0.01); open('draft', 'w').write('x'); print(time.time(), flush=True); os.rename('draft', 'plants/.envrc')\n while os.path.exists('plants/.envrc'): time.sleep(0.001)"
        );
        let mut run = world.run_command(
            "--quiet --read ~/package.tar",
            &format!("{beside} python3 -c \"{plant}\"; touch stop; wait"),
        );
        let run = run.stdout(Stdio::piped()).spawn().unwrap();
        let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
        let mut buffer = [std::mem::MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&watcher, &mut buffer);
        let gone: Vec<f64> = (0..PLANTS).map(|_| events.next().map(|_| now()).unwrap()).collect();
        let planted = String::from_utf8(run.wait_with_output().unwrap().stdout).unwrap();
        let mut windows: Vec<f64> = planted
            .lines()
            .zip(gone)
            .map(|(planted, gone)| (gone - planted.parse::<f64>().unwrap()) * 1000.0)
            .collect();
        let [median, p99, longest] = [0.5, 0.99, 1.0].map(|share| quantile(&mut windows, share));
        println!("{label:<36}{median:>14.2}{p99:>9.2}{longest:>10.2}");
    }
}
