//! Decides, for each generated value, whether its earlier text is kept.
//!
//! Values that come from the same draw are *linked*, and their decisions must agree. Keeping a password next to the
//! hash of a new one would lock everybody out.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::probe::CallSite;
use crate::base::Digest;

/// What is known about one generated value.
pub struct ValueFacts<'a> {
    /// The text that the chart has just rendered.
    pub fresh: &'a str,
    pub form: Form,
    pub recipe: Option<Digest>,
    pub earlier: Option<EarlierText<'a>>,
    /// Whether the value's field had other text that would be lost: text from Git, or generated text that could not be
    /// matched to any value.
    pub displaces_text: bool,
    /// Whether the user asks for new text, or the value is a certificate or key that cannot be kept.
    pub must_renew: bool,
}

impl ValueFacts<'_> {
    fn is_computed(&self) -> bool {
        self.form == Form::Computed
    }
}

/// How a value relates to the draws that it comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// The value is exactly what a random function returned.
    Plain,
    /// The value is a certificate or a key.
    Pem,
    /// The value is computed from one or more draws, as a hash is.
    Computed,
}

/// The text that a value had before this rendering.
pub struct EarlierText<'a> {
    pub text: &'a str,
    /// The recipe from which the text was made. It is unknown for text that was found in the cluster.
    pub recipe: Option<Digest>,
}

/// Which text a value gets, and why.
#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    /// The value gets this earlier text.
    Keep(String),
    /// The value gets its fresh text, and had none before.
    New,
    /// The value gets its fresh text because it must be renewed, or is computed from something that must be.
    Renew,
    /// The value gets its fresh text because its earlier text cannot be kept, although nobody asked for that.
    Replace,
    /// The value is computed again from the final text of the draws that it depends on.
    Recompute,
}

impl Decision {
    pub fn is_keep(&self) -> bool {
        matches!(self, Self::Keep(_))
    }
}

/// Decides about each value by itself, and then makes the decisions agree among values with the same fresh text.
pub fn decide(values: &[ValueFacts<'_>]) -> Vec<Decision> {
    let individual_decisions: Vec<Decision> = values.iter().map(decide_individually).collect();
    let mut decisions = Vec::new();
    for (value, individual_decision) in values.iter().zip(&individual_decisions) {
        let decisions_of_copies: Vec<&Decision> = values
            .iter()
            .zip(&individual_decisions)
            .filter(|(copy, _)| copy.fresh == value.fresh)
            .map(|(_, decision)| decision)
            .collect();
        decisions.push(common_decision(&decisions_of_copies).unwrap_or_else(|| individual_decision.clone()));
    }
    decisions
}

fn decide_individually(value: &ValueFacts<'_>) -> Decision {
    let Some(earlier) = &value.earlier else {
        return if value.displaces_text {
            Decision::Replace
        } else {
            Decision::New
        };
    };
    if value.must_renew {
        return Decision::Renew;
    }
    match (earlier.recipe, value.recipe) {
        (Some(earlier_recipe), Some(recipe)) if earlier_recipe != recipe => Decision::Replace,
        _ => Decision::Keep(earlier.text.to_owned()),
    }
}

/// Returns the decision that all copies of one text must share, or `None` if each can stay with its own.
///
/// Renewing one copy renews all of them. Otherwise, keeping one keeps all, unless their earlier texts differ.
fn common_decision(decisions_of_copies: &[&Decision]) -> Option<Decision> {
    if decisions_of_copies.contains(&&Decision::Renew) {
        return Some(Decision::Renew);
    }
    let mut keep_decisions = decisions_of_copies
        .iter()
        .copied()
        .filter(|decision| decision.is_keep());
    let first_keep = keep_decisions.next()?;
    if keep_decisions.all(|decision| decision == first_keep) {
        Some(first_keep.clone())
    } else {
        Some(Decision::Replace)
    }
}

/// Whether some value that is kept may be linked to some value that is not.
///
/// Two different texts can come from the same draw only if at least one of them is computed.
pub fn may_be_linked(values: &[ValueFacts<'_>], decisions: &[Decision]) -> bool {
    let keeps_some = decisions.iter().any(Decision::is_keep);
    let keeps_all = decisions.iter().all(Decision::is_keep);
    keeps_some && !keeps_all && values.iter().any(ValueFacts::is_computed)
}

/// Makes the decisions of linked values agree. `sites` has the call sites on which each value depends.
///
/// A computed value that is not kept is computed again if its draws are known. In any other case, the values that are
/// linked to a value that is not kept cannot be kept either.
///
/// Returns the text that each call site must return in order to compute the values that are now `Recompute`.
pub fn reconcile_linked(
    values: &[ValueFacts<'_>],
    sites: &[BTreeSet<CallSite>],
    decisions: &mut [Decision],
) -> BTreeMap<CallSite, String> {
    let dependencies = Dependencies { values, sites };
    let known_draws = dependencies.known_draws();
    let is_from_new_iteration = dependencies.mark_new_loop_iterations(decisions);
    // Every pass but the last stops keeping at least one value, so the loop ends.
    loop {
        let mut has_changed = false;
        for index in 0..values.len() {
            if decisions[index].is_keep() || is_from_new_iteration[index] {
                continue;
            }
            if dependencies.can_recompute(index, &known_draws) {
                decisions[index] = Decision::Recompute;
            } else {
                has_changed |= dependencies.stop_keeping_linked(index, decisions);
            }
        }
        if !has_changed {
            break;
        }
    }

    let mut draws = BTreeMap::new();
    for (site, index) in known_draws {
        let final_text = match &decisions[index] {
            Decision::Keep(text) => text.clone(),
            _ => values[index].fresh.to_owned(),
        };
        draws.insert(site, final_text);
    }
    draws
}

/// The values, and for each of them the call sites on which it depends.
struct Dependencies<'a> {
    values: &'a [ValueFacts<'a>],
    sites: &'a [BTreeSet<CallSite>],
}

impl Dependencies<'_> {
    fn indexes(&self) -> Range<usize> {
        0..self.values.len()
    }

    /// Returns the call sites that ran once and whose draw appears unchanged in the objects.
    ///
    /// Each comes with the index of a value that is that draw.
    fn known_draws(&self) -> BTreeMap<CallSite, usize> {
        let mut known_draws = BTreeMap::new();
        for site in self.sites.iter().flatten() {
            let plain_indexes: Vec<usize> = self
                .indexes()
                .filter(|&index| self.values[index].form == Form::Plain && self.sites[index].contains(site))
                .collect();
            let Some(&first) = plain_indexes.first() else { continue };
            let is_one_draw = plain_indexes
                .iter()
                .all(|&index| self.values[index].fresh == self.values[first].fresh && self.sites[index].len() == 1);
            if is_one_draw {
                known_draws.insert(*site, first);
            }
        }
        known_draws
    }

    /// Whether a value is computed from known draws, and otherwise only from call sites that no other value uses.
    fn can_recompute(&self, index: usize, known_draws: &BTreeMap<CallSite, usize>) -> bool {
        let is_unshared = |site: &CallSite| {
            self.indexes()
                .all(|peer| peer == index || !self.sites[peer].contains(site))
        };
        let sites = &self.sites[index];
        self.values[index].is_computed()
            && sites.iter().any(|site| known_draws.contains_key(site))
            && sites
                .iter()
                .all(|site| known_draws.contains_key(site) || is_unshared(site))
    }

    /// Stops keeping every value that is linked to the one at `index`. Returns whether there was any such value.
    fn stop_keeping_linked(&self, index: usize, decisions: &mut [Decision]) -> bool {
        // A request to renew a draw covers all that is computed from it. A request to renew a hash does not cover the
        // password behind it, so the loss of that password needs approval.
        let is_renewed_draw = decisions[index] == Decision::Renew && !self.values[index].is_computed();
        let new_decision = if is_renewed_draw {
            Decision::Renew
        } else {
            Decision::Replace
        };
        let mut has_changed = false;
        for (peer, decision) in decisions.iter_mut().enumerate() {
            if decision.is_keep() && self.are_linked(index, peer) {
                *decision = new_decision.clone();
                has_changed = true;
            }
        }
        has_changed
    }

    fn are_linked(&self, first: usize, second: usize) -> bool {
        let share_call_site = !self.sites[first].is_disjoint(&self.sites[second]);
        share_call_site && (self.values[first].is_computed() || self.values[second].is_computed())
    }

    /// Marks the new values that come from one more iteration of a loop, such as a new user's password and its hash.
    ///
    /// A new value with the same recipe and call sites as a kept one, but with other text, must have a draw of its
    /// own. Those call sites are therefore in a loop, and sharing one of them does not link two values.
    fn mark_new_loop_iterations(&self, decisions: &[Decision]) -> Vec<bool> {
        let is_new = |index: usize| decisions[index] == Decision::New;
        let mut sites_in_loops: BTreeSet<CallSite> = BTreeSet::new();
        for index in self.indexes().filter(|&index| is_new(index)) {
            if self
                .indexes()
                .any(|peer| decisions[peer].is_keep() && self.are_made_alike(index, peer))
            {
                sites_in_loops.extend(&self.sites[index]);
            }
        }
        self.indexes()
            .map(|index| is_new(index) && self.sites[index].is_subset(&sites_in_loops))
            .collect()
    }

    /// Whether two values have the same known recipe and the same call sites.
    fn are_made_alike(&self, first: usize, second: usize) -> bool {
        let recipe = self.values[first].recipe;
        recipe.is_some() && recipe == self.values[second].recipe && self.sites[first] == self.sites[second]
    }
}

#[cfg(test)]
mod tests {
    use super::Decision::{New, Recompute, Renew, Replace};
    use super::*;

    /// A generated value that depends on one call site.
    struct TestValue {
        facts: ValueFacts<'static>,
        site: CallSite,
    }

    fn value(form: Form, fresh: &'static str, recipe: &str) -> TestValue {
        let facts = ValueFacts {
            fresh,
            form,
            recipe: Some(Digest::of(&recipe)),
            earlier: None,
            displaces_text: false,
            must_renew: false,
        };
        TestValue { facts, site: 0 }
    }

    impl TestValue {
        fn with_earlier(mut self, text: &'static str, recipe: &str) -> Self {
            let recipe = Some(Digest::of(&recipe));
            self.facts.earlier = Some(EarlierText { text, recipe });
            self
        }

        fn with_renewal(mut self) -> Self {
            self.facts.must_renew = true;
            self
        }

        fn at_site(mut self, site: CallSite) -> Self {
            self.site = site;
            self
        }
    }

    fn new_password() -> TestValue {
        value(Form::Plain, "password", "16 letters")
    }

    fn existing_password() -> TestValue {
        new_password().with_earlier("old password", "16 letters")
    }

    fn new_hash() -> TestValue {
        value(Form::Computed, "hash", "salt")
    }

    fn existing_hash() -> TestValue {
        new_hash().with_earlier("old hash", "salt")
    }

    fn existing_key() -> TestValue {
        value(Form::Pem, "key", "").with_earlier("old key", "")
    }

    fn keep(text: &str) -> Decision {
        Decision::Keep(text.to_owned())
    }

    fn decisions_for<const N: usize>(values: [TestValue; N]) -> Vec<Decision> {
        let sites = values.each_ref().map(|value| BTreeSet::from([value.site]));
        let facts = values.map(|value| value.facts);
        let mut decisions = decide(&facts);
        if may_be_linked(&facts, &decisions) {
            reconcile_linked(&facts, &sites, &mut decisions);
        }
        decisions
    }

    #[test]
    fn unchanged_values_are_kept() {
        let decisions = decisions_for([existing_password(), existing_hash()]);
        assert_eq!(decisions, [keep("old password"), keep("old hash")]);
        let decisions = decisions_for([existing_key(), existing_hash()]);
        assert_eq!(decisions, [keep("old key"), keep("old hash")]);
    }

    #[test]
    fn a_key_is_replaced_when_a_new_value_is_computed_from_it() {
        assert_eq!(decisions_for([existing_key(), new_hash()]), [Replace, New]);
    }

    #[test]
    fn renewing_a_key_renews_what_is_computed_from_it() {
        assert_eq!(
            decisions_for([existing_key().with_renewal(), existing_hash()]),
            [Renew, Renew]
        );
    }

    #[test]
    fn copies_whose_earlier_texts_differed_are_replaced() {
        let copy = new_password().with_earlier("another password", "16 letters");
        assert_eq!(decisions_for([existing_password(), copy]), [Replace, Replace]);
    }

    #[test]
    fn a_new_copy_gets_the_kept_text() {
        let decisions = decisions_for([existing_password(), new_password()]);
        assert_eq!(decisions, [keep("old password"), keep("old password")]);
    }

    #[test]
    fn a_new_hash_is_computed_from_the_kept_password() {
        assert_eq!(
            decisions_for([existing_password(), new_hash()]),
            [keep("old password"), Recompute]
        );
    }

    #[test]
    fn a_hash_with_a_new_salt_is_computed_from_the_kept_password() {
        let hash = value(Form::Computed, "hash", "pepper").with_earlier("old hash", "salt");
        assert_eq!(
            decisions_for([existing_password(), hash]),
            [keep("old password"), Recompute]
        );
    }

    #[test]
    fn a_hash_of_another_draw_does_not_affect_the_password() {
        let decisions = decisions_for([existing_password(), new_hash().at_site(1)]);
        assert_eq!(decisions, [keep("old password"), New]);
    }

    #[test]
    fn a_password_whose_length_changes_is_replaced() {
        let longer = value(Form::Plain, "password", "32 letters").with_earlier("old password", "16 letters");
        assert_eq!(decisions_for([longer]), [Replace]);
    }

    #[test]
    fn the_hash_of_a_renewed_password_is_computed_again() {
        let decisions = decisions_for([existing_password().with_renewal(), existing_hash()]);
        assert_eq!(decisions, [Renew, Recompute]);
    }

    #[test]
    fn a_hash_is_replaced_when_its_unknown_draw_is_needed_for_a_new_value() {
        let encoded = value(Form::Computed, "encoded", "base64");
        assert_eq!(decisions_for([existing_hash(), encoded]), [Replace, New]);
    }

    #[test]
    fn one_more_user_in_a_loop_leaves_the_other_users_unchanged() {
        let second_password = value(Form::Plain, "second password", "16 letters");
        let second_hash = value(Form::Computed, "second hash", "another salt");
        let decisions = decisions_for([existing_password(), existing_hash(), second_password, second_hash]);
        assert_eq!(decisions, [keep("old password"), keep("old hash"), New, New]);
    }
}
