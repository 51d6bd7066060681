//! How cost grows with ten times the work, up to 20,000 runs of jobs.

use std::time::Instant;

use caisson_testkit::{MOCK_HOST, MockHttp, World};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::figures::{at_most, milliseconds, quantile};

const ROUNDS: usize = 5;
const GROWTH: usize = 10;
const JOBS: usize = 20;

pub(crate) fn measure(world: &World) {
    println!("{:<40}{:>8}{:>10}{:>16}", "Ten times the work", "usual", "ms", "x, ten times");
    policy(world);
    requests(world);
    connections(world);
    changes(world);
    jobs(world);
}

/// Prints a row for each of the times that `measure` takes at a size.
fn compare<const N: usize>(labels: [&str; N], usual: usize, mut measure: impl FnMut(usize) -> [f64; N]) {
    let rounds: Vec<_> = (0..ROUNDS).map(|_| [usual, usual * GROWTH].map(&mut measure)).collect();
    for (row, label) in labels.into_iter().enumerate() {
        let median =
            |size: usize| quantile(&mut rounds.iter().map(|it| it[size][row]).collect::<Vec<_>>(), 0.5);
        report(label, usual, [median(0), median(1)]);
    }
}

fn report(label: &str, usual: usize, [small, large]: [f64; 2]) {
    let ratio = large / small;
    println!("{label:<40}{usual:>8}{small:>10.1}{ratio:>16.1}   {}", at_most(ratio, GROWTH as f64));
}

fn time(world: &World, script: &str) -> f64 {
    let start = Instant::now();
    world.shell(&format!("{{ {script}; }} > /dev/null")).ok();
    milliseconds(start)
}

fn policy(world: &World) {
    world.shell("git init -q").ok();
    compare(["Starting, by the rules of the policy"], 200, |rules| {
        let list = |rule: fn(usize) -> String| (0..rules / 4).map(rule).collect::<Vec<_>>();
        world.configure(&format!(
            "network.allow = {:?}\nnetwork.deny = {:?}\nfiles.hide = {:?}\nfiles.protect = {:?}",
            list(|it| format!("*.host-{it}.test")),
            list(|it| format!("POST api.host-{it}.test/admin/**")),
            list(|it| format!("keys-{it}/*.key")),
            list(|it| format!("deploy-{it}/**")),
        ));
        [time(world, "caisson run true")]
    });
}

fn requests(world: &World) {
    let _server = MockHttp::hello(MOCK_HOST, 443, Some(world.authority.server(&["api.test"])));
    world.configure("network.allow = ['GET api.test/**']");
    compare(["A run, by its requests", "`log --verify`, by the same", "`log`, by the same"], 2000, |count| {
        let run = format!("caisson run curl -sSf 'https://api.test/[1-{count}]'");
        [&run, "caisson log --verify", "caisson log"].map(|script| time(world, script))
    });
}

fn connections(world: &World) {
    let _server = MockHttp::hello(MOCK_HOST, 80, None);
    world.configure("network.allow = ['api.test']");
    let open = "import socket, sys\ndef ask(it): it.sendall(b'GET / HTTP/1.1\\r\\nhost: api.test\\r\\n\\r\\n'); it.recv(999); return it\n\
                every = [ask(socket.create_connection(('api.test', 80))) for _ in range(int(sys.argv[1]))]";
    world.write("open.py", open);
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
    compare(["A run, by its open connections"], 200, |count| {
        [time(world, &format!("caisson run python3 open.py {count}"))]
    });
}

fn changes(world: &World) {
    let mut projects = 0..;
    compare(
        ["A staged run, by its new files", "`diff`, by the same", "`apply`, by the same"],
        500,
        |files| {
            let project = format!("~/changed-{}", projects.next().unwrap());
            world.shell(&format!("git init -q {project}; sync")).ok();
            let write =
                format!("for n in $(seq {}); do mkdir $n; seq 50 | split -l 1 - $n/; done", files / 50);
            [&format!("caisson run --staged sh -c '{write}'"), "caisson diff", "caisson apply"]
                .map(|script| time(world, &format!("cd {project}; {script}")))
        },
    );
}

/// Every run is a real one, which takes some minutes.
fn jobs(world: &World) {
    let table = |job| format!("jobs.job-{job} = {{ command = ['true'], schedule = '@daily' }}\n");
    world.configure(&(1..=JOBS).map(table).collect::<String>());
    let usual = 2000;
    let [small, large] = [usual, usual * (GROWTH - 1)].map(|more| {
        let runs = format!("for _ in $(seq {}); do caisson job run job-$0; done", more / JOBS);
        world.shell(&format!("seq {JOBS} | xargs -P $(nproc) -n 1 sh -ec '{runs}'; sync")).ok();
        ["caisson job list", "caisson job run job-1", "caisson ps --all"]
            .map(|script| quantile(&mut [script; ROUNDS].map(|script| time(world, script)), 0.5))
    });
    let labels = ["`job list`, by the runs of 20 jobs", "`job run`, by the same", "`ps --all`, by the same"];
    labels.into_iter().enumerate().for_each(|(row, label)| report(label, usual, [small[row], large[row]]));
}
