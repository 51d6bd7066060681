//! `caisson watch`, in a real terminal.

use std::time::Duration;

use caisson_testkit::{Going, MockTerminal, PATIENCE, World, as_user_and_root, eventually};

use crate::{fetch_later, web};

#[track_caller]
fn sees(terminal: &MockTerminal, text: &str) -> String {
    let start = std::time::Instant::now();
    loop {
        let picture = terminal.picture(24, 80);
        if picture.contains(text) {
            return picture;
        }
        assert!(start.elapsed() < PATIENCE, "{text:?} never came:\n{picture}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// After the moment in which a new question takes no yes.
fn read_and_press(terminal: &mut MockTerminal, text: &str, key: &str) {
    sees(terminal, text);
    std::thread::sleep(Duration::from_millis(600));
    terminal.send(key);
}

fn it_shows_runs_and_traffic_and_takes_answers_and_orders(world: &World) {
    let [_, server] = web(world, &["a.test"]);
    world.shell("caisson watch").refused("needs a terminal");
    let mut terminal = MockTerminal::open(world);
    terminal.enter("caisson watch");
    sees(&terminal, "No run is going");
    let mut first = world.start("--name first --allow a.test --ask b.test");
    sees(&terminal, "first");
    let second = world.start("--name second");
    first.does("curl -sf a.test/page");
    assert!(sees(&terminal, "GET a.test:80/page").contains("second"));

    for (key, status) in [("n", "000"), ("o", "200"), ("r", "200")] {
        first.does(&fetch_later("b.test"));
        assert!(sees(&terminal, "o once").contains("reach b.test:80?"));
        read_and_press(&mut terminal, "o once", key);
        assert_eq!(world.result("got"), status);
        eventually("the question is gone", || !terminal.picture(24, 80).contains("o once"));
    }
    assert_eq!(server.seen().len(), 3);

    first.does(r"printf 'run \e[2J\e]0;forged\a this\n' > draft; mv draft .envrc");
    read_and_press(&mut terminal, r"+run \u{1b}[2J\u{1b}]0;forged\u{7} this", "o");
    eventually("it is put back", || world.exists(".envrc"));

    terminal.send("\x1b[Bf");
    sees(&terminal, "FROZEN");
    assert_eq!(world.listed()["state"], "frozen");
    terminal.send("t");
    sees(&terminal, "thawed");
    terminal.send("kxk");
    read_and_press(&mut terminal, "Kill run", "y");
    assert!(!second.wait().0.success());
    for (rows, columns) in [(1, 1), (3, 9), (24, 80)] {
        terminal.resize(rows, columns);
        std::thread::sleep(Duration::from_millis(300));
    }
    sees(&terminal, "signal 9");
    terminal.send("q");
    terminal.prompt();
    assert!(terminal.is_in_line_mode());
    first.end();
}

fn r3_a_question_stays_text_here_and_in_a_dialog(world: &World) {
    world.write_script("/home/tools/bin/zenity", "echo \"$@\" > ~/dialog; exec sleep 60");
    let mut terminal = MockTerminal::open(world);
    terminal.enter("caisson watch");
    let mut shell = world.command("caisson");
    shell.args(["run", "bash"]).env("DISPLAY", ":9");
    let mut run = Going::in_shell(shell);
    run.does(r"mkdir $'a\e[2J\u202eb'; cd a*b; echo > .envrc");
    let escaped = r"a\u{1b}[2J\u{202e}b";
    sees(&terminal, &format!("put the held change to {escaped}"));
    assert!(world.result("~/dialog").contains(escaped));
    run.end();
}

fn it_ends_when_its_terminal_is_closed(world: &World) {
    let script = "import os, subprocess, time\nnear, far = os.openpty()\nit = subprocess.Popen(['caisson', 'watch'], stdin=far, stdout=far, stderr=far)\n\
        os.read(near, 1); time.sleep(0.5); os.close(near); print(it.wait(20))";
    assert_eq!(caisson_testkit::Outcome::of(world.command("python3").args(["-c", script])).ok(), "125");
}

as_user_and_root!(
    it_shows_runs_and_traffic_and_takes_answers_and_orders,
    r3_a_question_stays_text_here_and_in_a_dialog,
    it_ends_when_its_terminal_is_closed
);
