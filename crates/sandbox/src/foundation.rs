//! The mounts that init makes while the rest of the plan is still being worked out.

use std::path::Path;

use crate::{Access, Kind, Mount, Plan};

/// None of them lets a run write to the host, or needs anything made there first.
#[derive(Debug, Default)]
pub(crate) struct Foundation(pub Vec<Mount>);

impl Foundation {
    /// `likely` is in a plan's order.
    pub(crate) fn among(likely: Vec<Mount>) -> Self {
        let (mut chosen, mut others) = (Vec::new(), Vec::new());
        for mount in likely {
            let is_harmless = matches!(
                mount.kind,
                Kind::Bind { access: Access::Read | Access::Device, .. }
                    | Kind::Link { .. }
                    | Kind::Temporary { .. }
                    | Kind::Proc
                    | Kind::Sys
                    | Kind::Terminals
            );
            let is_first = is_harmless && !others.iter().any(|other| may_overlap(other, &mount));
            if is_first { chosen.push(mount) } else { others.push(mount) }
        }
        Self(chosen)
    }

    /// The mounts that are left to make, if making these first gives the very root that `plan` describes.
    pub(crate) fn rest_of<'a>(&self, plan: &'a Plan) -> Option<Vec<&'a Mount>> {
        let rest = self.rest_among(&plan.mounts)?;
        (self.0.is_empty() || (plan.bounds.scratch.is_none() && plan.room.is_none())).then_some(rest)
    }

    fn rest_among<'a>(&self, mounts: &'a [Mount]) -> Option<Vec<&'a Mount>> {
        let (mut laid, mut rest) = (self.0.iter().peekable(), Vec::<&Mount>::new());
        for mount in mounts {
            match laid.next_if_eq(&mount) {
                Some(_) if rest.iter().any(|earlier| may_overlap(earlier, mount)) => return None,
                Some(_) => {}
                None => rest.push(mount),
            }
        }
        laid.peek().is_none().then_some(rest)
    }
}

/// By bytes, which is quicker than by names and errs only towards yes.
fn may_overlap(earlier: &Mount, later: &Mount) -> bool {
    let starts = |whole: &Path, start: &Path| {
        whole.as_os_str().as_encoded_bytes().starts_with(start.as_os_str().as_encoded_bytes())
    };
    matches!(earlier.kind, Kind::Alias { .. })
        || starts(&earlier.path, &later.path)
        || starts(&later.path, &earlier.path)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bind(path: &str, access: Access) -> Mount {
        let kind = Kind::Bind { source: path.into(), access, owner: None };
        Mount { path: path.into(), kind, on_private: true, reason: String::new() }
    }

    #[test]
    fn it_takes_nothing_writable_and_nothing_below_that() {
        let [home, tools, usr] =
            [bind("/home/a", Access::Write), bind("/home/a/bin", Access::Read), bind("/usr", Access::Read)];
        let mounts = [home.clone(), tools.clone(), usr.clone()];
        let foundation = Foundation::among(mounts.to_vec());
        assert_eq!((&foundation.0, foundation.rest_among(&mounts)), (&vec![usr], Some(vec![&home, &tools])));
    }

    #[test]
    fn a_plan_that_drops_changes_or_underlays_one_does_not_fit() {
        let laid = bind("/opt/a", Access::Read);
        let foundation = Foundation::among(vec![laid.clone()]);
        for mounts in
            [vec![], vec![bind("/opt/a", Access::Write)], vec![bind("/opt", Access::Write), laid.clone()]]
        {
            assert_eq!(foundation.rest_among(&mounts), None);
        }
        assert!(foundation.rest_among(&[laid, bind("/opt/a/b", Access::Write)]).is_some());
    }
}
