//! Lists the functions that a usual run calls, for `build.rs` to link side by side. `scripts/order` keeps the list.

use caisson_testkit::World;

use crate::contenders::{GRANTS, KEY};
use crate::nginx::{self, CURL};

pub(crate) fn print(world: &World) {
    nginx::start(world);
    world.configure("network.deny = ['denied.test']");
    world.write("~/.gitconfig", "[user]\nname = B\nemail = b@x.test\n");
    world.write("/srv/first_calls.py", include_str!("first_calls.py"));
    let run = format!("KEY={KEY} /tmp/caisson run {}", GRANTS.join(" "));
    let requests = format!(
        "{CURL} https://terminated.test/small; {CURL} --http1.1 https://{{terminated,tunnelled}}.test/small"
    );
    // What more runs need comes first.
    for work in ["true", &format!("bash -c '{requests}' > /dev/null"), "--backend landlock --staged true"] {
        world.write("/srv/work", format!("{run} {work}"));
        let as_a_user_and_root =
            "chown -R tester ~; setpriv --reuid tester --regid 4242 --clear-groups sh /srv/work
            rm -r ~/.local; chown -R root ~; sh /srv/work; rm -r ~/.local";
        let binary = world.caisson_binary().display();
        let trace =
            format!("git init -q; python3 /srv/first_calls.py {binary} /tmp/caisson '{as_a_user_and_root}'");
        println!("{}", world.shell(&trace).ok());
    }
}
