//! How far the watch has come, and whether it can go on from there after a break.
//!
//! After etcd is restored from a backup, the server accepts a watch from a version that it never
//! had, and sends no event for what was lost. So a broken watch resumes only if the server still
//! has the newest change that we know of. A restore that lost any change has lost the newest change
//! too.

use super::{Object, compare_versions};

#[derive(Default)]
pub(super) struct Position {
    /// The `resourceVersion` that the watch has reached. It is empty before the first list.
    pub(super) version: String,
    /// The newest change that a list or the watch has shown.
    pub(super) last_change: Change,
    /// The newest version in any list that broke half-way. The next list must not be older.
    half_listed: String,
}

/// The newest of the changes that were passed to [`saw`](Self::saw) and `saw_deletion`.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Change {
    pub(super) version: String,
    /// The object's namespace and name. `None` for a deletion, which leaves nothing to look for.
    pub(super) object: Option<(String, String)>,
}

impl Change {
    pub(super) fn saw(&mut self, object: &impl Object) {
        if self.is_before(object.version()) {
            object.version().clone_into(&mut self.version);
            self.object = Some((object.namespace().to_owned(), object.name().to_owned()));
        }
    }

    pub(super) fn saw_deletion(&mut self, version: &str) {
        if self.is_before(version) {
            *self = Self { version: version.to_owned(), object: None };
        }
    }

    fn is_before(&self, version: &str) -> bool {
        compare_versions(&self.version, version).is_lt()
    }
}

impl Position {
    /// Forgets the last change, unless it is a deletion. The changed object might be gone by now,
    /// and the list will show which object is the newest. The version is kept in `half_listed`.
    pub(super) fn before_list(&mut self) {
        if compare_versions(&self.last_change.version, &self.half_listed).is_gt() {
            self.half_listed.clone_from(&self.last_change.version);
        }
        if self.last_change.object.is_some() {
            self.last_change = Change::default();
        }
    }

    pub(super) fn forget_changes(&mut self) {
        self.half_listed.clear();
        self.last_change = Change::default();
    }

    pub(super) fn has_reached(&self, version: &str) -> bool {
        compare_versions(&self.version, version).is_ge()
    }

    /// The newest known change, unless it is a deletion. If the server still has that change,
    /// resuming is safe.
    ///
    /// `newest_answer` is the newest change seen in the answer to a get or a write. It counts too,
    /// because in a burst of writes the answers are ahead of the watch, and that is just when a
    /// server ends a watch as too slow.
    pub(super) fn last_known_change(&self, newest_answer: &Change) -> Option<Change> {
        let newest = if self.has_reached(&newest_answer.version) {
            &self.last_change
        } else {
            newest_answer
        };
        newest.object.is_some().then(|| newest.clone())
    }

    /// The oldest version that a list from the server's cache may have. An older list would undo
    /// something that we know.
    pub(super) fn floor(&self, newest_answer: &str) -> String {
        let known = [&self.version, &self.last_change.version, &self.half_listed, newest_answer];
        known.into_iter().max_by(|a, b| compare_versions(a, b)).unwrap_or_default().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_floor_does_not_fall_however_many_lists_fail() {
        let pod =
            r#"{"metadata": {"uid": "u", "namespace": "a", "name": "b", "resourceVersion": "95"}}"#;
        let mut position = Position { version: "80".into(), ..Position::default() };
        position
            .last_change
            .saw(&serde_json::from_str::<k8s_openapi::api::core::v1::Event>(pod).unwrap());
        for _ in 0..2 {
            position.before_list();
        }
        assert_eq!(position.floor(""), "95");
        position.forget_changes();
        assert_eq!(position.floor(""), "80");
    }
}
