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
    let work =
        format!("{run} true; {run} bash -c '{requests}' > /dev/null; {run} --backend landlock --staged true");
    world.write("/srv/work", work);
    let as_root_and_not = "git init -q; bash -e /srv/work; rm -r ~/.local; chown -R tester ~
        setpriv --reuid tester --regid 4242 --clear-groups bash -e /srv/work";
    let trace = format!(
        "python3 /srv/first_calls.py {} /tmp/caisson '{as_root_and_not}'",
        world.caisson_binary().display()
    );
    println!("{}", world.shell(&trace).ok());
}
