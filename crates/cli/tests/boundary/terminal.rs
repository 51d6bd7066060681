//! Runs at a real terminal, under an interactive shell.

use caisson_testkit::{MockTerminal, World, as_user_and_root, eventually};

use crate::install_probes;

fn full_screen(world: &World) -> MockTerminal {
    install_probes(world);
    let mut terminal = MockTerminal::open(world);
    terminal.enter("caisson run python3 full_screen.py");
    terminal.expect("[size 24x80]\r\n");
    terminal
}

fn status(terminal: &mut MockTerminal) -> String {
    terminal.prompt();
    terminal.enter("echo $?");
    terminal.prompt().trim().to_owned()
}

fn p4_nothing_inside_can_type_on_the_users_terminal(world: &World) {
    let inject = "import fcntl, termios\nfor key in b'touch ~/typed\\n':\n  fcntl.ioctl(open('/dev/tty'), termios.TIOCSTI, bytes([key]))";
    world.write("inject.py", inject);
    let mut terminal = MockTerminal::open(world);
    terminal.enter("stat -Lc %d:%i /proc/self/fd/0");
    let users = terminal.prompt();
    terminal.enter("caisson run stat -Lc %d:%i /proc/self/fd/{0,1,2}");
    assert!(!terminal.prompt().contains(&users), "a descriptor for the user's terminal got in");
    terminal.enter("caisson run python3 inject.py");
    assert_eq!(status(&mut terminal), "1");
    assert!(!world.exists("~/typed"));

    // Newer kernels can refuse this by themselves, and then there is nothing to compare with.
    let kernel_refuses = std::fs::read_to_string("/proc/sys/dev/tty/legacy_tiocsti")
        .is_ok_and(|allowed| allowed.trim() == "0");
    terminal.enter("python3 inject.py");
    eventually("the control has typed", || kernel_refuses || world.exists("~/typed"));
}

fn a_full_screen_program_gets_keys_and_sizes(world: &World) {
    let mut terminal = full_screen(world);
    terminal.send("\x03\r");
    assert_eq!(terminal.expect("[key 13]\r\n"), "[key 3]\r\n");
    terminal.resize(50, 132);
    terminal.expect("[size 50x132]");
    terminal.send("q");
    assert_eq!(status(&mut terminal), "0");
    assert!(terminal.is_in_line_mode());
}

fn ctrl_z_and_fg_work_in_a_full_screen_program(world: &World) {
    let mut terminal = full_screen(world);
    terminal.send("\x1a");
    assert!(terminal.prompt().contains("Stopped"));
    assert!(terminal.is_in_line_mode());
    terminal.enter("fg");
    terminal.expect("[resumed]");
    assert!(!terminal.is_in_line_mode());
    terminal.send("aq");
    terminal.expect("[key 97]");
    assert_eq!(status(&mut terminal), "0");
}

fn the_modes_are_restored_after_a_crash(world: &World) {
    install_probes(world);
    let mut terminal = MockTerminal::open(world);
    // Inside a script, since an interactive shell restores the modes itself.
    terminal.enter("sh -c 'stty -g > before; caisson run python3 full_screen.py; stty -g > after'");
    terminal.expect("[size");
    terminal.send("k");
    terminal.prompt();
    assert_eq!(world.read("before"), world.read("after"));
}

fn ctrl_c_and_ctrl_z_work_in_an_ordinary_program(world: &World) {
    let mut terminal = MockTerminal::open(world);
    terminal.enter("bash -c 'for i in 1 2; do caisson run sh -c \"echo up; exec sleep 60\"; done'");
    terminal.expect("up\r\n");
    terminal.send("\x03");
    assert_eq!(status(&mut terminal), "130");

    terminal.enter("caisson run bash -c 'trap \"echo handled; exit 3\" INT; sleep 60 & echo up; wait'");
    terminal.expect("up\r\n");
    terminal.send("\x1a");
    assert!(terminal.prompt().contains("Stopped"));
    terminal.enter("fg");
    terminal.expect("wait'\r\n");
    terminal.send("\x03");
    terminal.expect("handled");
    assert_eq!(status(&mut terminal), "3");
}

fn lines_are_edited_and_echoed_once(world: &World) {
    let mut terminal = MockTerminal::open(world);
    terminal.enter("caisson run bash -c 'tty; read -r line; echo \"<$line>\"; read -rsp Password: word; echo \"<$word>\"; wc -c'");
    assert_eq!(terminal.expect("\r\n"), "/dev/pts/0");
    terminal.send("helx\x7flo\r");
    assert_eq!(terminal.expect("<hello>\r\n"), "helx\x08 \x08lo\r\n");
    terminal.expect("Password:");
    terminal.send("hunter2\r");
    assert_eq!(terminal.expect("<hunter2>\r\n"), "");
    terminal.send("abc\x04\x04");
    assert_eq!(terminal.prompt(), "abc3\r\n");
}

fn dev_tty_works_and_pipes_stay_pipes(world: &World) {
    let mut terminal = MockTerminal::open(world);
    terminal.enter("echo piped | caisson run bash -c 'echo -n Ask: > /dev/tty; read -r a < /dev/tty; cat; echo $a' > out 2> err");
    terminal.expect("Ask:");
    terminal.enter("typed");
    assert_eq!(terminal.prompt(), "");
    assert_eq!(world.read("out"), "piped\ntyped\n");
}

fn a_pager_keeps_its_keys(world: &World) {
    install_probes(world);
    let mut terminal = MockTerminal::open(world);
    terminal.enter("caisson run sh -c 'touch ready; until test -e done; do sleep 0.02; done' | python3 full_screen.py < /dev/tty");
    terminal.expect("[size");
    eventually("the run is up", || world.exists("ready"));
    for key in b'0'..=b'9' {
        terminal.send(&char::from(key).to_string());
        terminal.expect(&format!("[key {key}]"));
    }
    world.write("done", "");
    terminal.send("q");
    terminal.prompt();
    assert!(terminal.is_in_line_mode());
}

fn a_background_run_leaves_the_terminal_alone(world: &World) {
    let mut terminal = MockTerminal::open(world);
    terminal
        .enter("caisson run sh -c 'touch ready; until test -e done; do sleep 0.02; done; echo finished' &");
    terminal.prompt();
    eventually("the run is up", || world.exists("ready"));
    terminal.enter("touch done; wait $!; echo status $?");
    terminal.expect("finished\r\n");
    terminal.expect("status 0");
}

fn a_shell_inside_has_job_control(world: &World) {
    let mut terminal = MockTerminal::open(world);
    terminal.enter("caisson run --env PS1=inner% bash --norc -i");
    terminal.expect("inner%");
    terminal.send("sh -c 'echo u\\p; exec sleep 60'\r");
    terminal.expect("up\r\n");
    terminal.send("\x1a");
    assert!(terminal.expect("inner%").contains("Stopped"));
    terminal.send("kill -9 %1; while kill -0 %1; do sleep 0.01; jobs; done; exit 5\r");
    terminal.expect("exit");
    assert_eq!(status(&mut terminal), "5");
}

fn denials_wait_until_a_full_screen_program_ends(world: &World) {
    let mut terminal = full_screen(world);
    terminal.send("nn");
    assert_eq!(terminal.expect("[lookup failed]\r\n") + &terminal.expect("[lookup failed]\r\n"), "");
    terminal.send("q");
    assert_eq!(terminal.prompt().matches("--allow blocked.test\r\n").count(), 1);

    terminal.enter("caisson run sh -c 'getent hosts blocked.test; echo after'");
    assert!(terminal.expect("after").contains("--allow blocked.test"));
}

fn lines_typed_ahead_stay_for_the_shell_unless_the_run_reads(world: &World) {
    let mut terminal = MockTerminal::open(world);
    terminal.send("caisson run bash -c 'read -r line; echo got-$line'\rfirst\rcaisson run true\recho after-$((6 * 7))\r");
    terminal.expect("got-first");
    terminal.expect("after-42");
    terminal.prompt();

    terminal
        .enter("caisson run python3 -c 'import select; select.select([0], [], []); print(input().upper())'");
    terminal.send("polled\r");
    terminal.expect("POLLED");
}

as_user_and_root!(
    lines_typed_ahead_stay_for_the_shell_unless_the_run_reads,
    p4_nothing_inside_can_type_on_the_users_terminal,
    a_full_screen_program_gets_keys_and_sizes,
    ctrl_z_and_fg_work_in_a_full_screen_program,
    the_modes_are_restored_after_a_crash,
    ctrl_c_and_ctrl_z_work_in_an_ordinary_program,
    lines_are_edited_and_echoed_once,
    dev_tty_works_and_pipes_stay_pipes,
    a_pager_keeps_its_keys,
    a_background_run_leaves_the_terminal_alone,
    a_shell_inside_has_job_control,
    denials_wait_until_a_full_screen_program_ends,
);
