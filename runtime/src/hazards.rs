//! Finds which neighbouring steps of a plan must not overlap.

use ferrule_program::{Binding, Plan, Region, Slot, Step};

/// No more accesses than this overlap, so that the search stays linear.
const MOST_PENDING: usize = 64;

pub(crate) struct Hazards<'a> {
    plan: &'a Plan,
    /// The cycles of this permutation join the slots that swaps may exchange.
    next_alias: Vec<usize>,
    /// The accesses since the last barrier.
    pending: Vec<(Region, bool)>,
}

impl<'a> Hazards<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        let next_alias = (0..plan.slots.len()).collect();
        let mut hazards = Self { plan, next_alias, pending: Vec::new() };
        hazards.join_swapped(&plan.steps);
        hazards
    }

    fn join_swapped(&mut self, steps: &[Step]) {
        for step in steps {
            match step {
                &Step::Swap(a, b) if self.aliases(a).all(|alias| alias != b.0 as usize) => {
                    self.next_alias.swap(a.0 as usize, b.0 as usize);
                }
                Step::Repeat { body, .. } => self.join_swapped(body),
                Step::While { condition, body, .. } => {
                    self.join_swapped(condition);
                    self.join_swapped(body);
                }
                Step::Case { branches, .. } => branches.iter().for_each(|b| self.join_swapped(b)),
                _ => {}
            }
        }
    }

    fn aliases(&self, slot: Slot) -> impl Iterator<Item = usize> {
        let first = slot.0 as usize;
        let next = move |&alias: &usize| Some(self.next_alias[alias]).filter(|&next| next != first);
        std::iter::successors(Some(first), next)
    }

    /// The start and the end of a list of steps act as barriers.
    pub fn clear(&mut self) {
        self.pending.clear();
    }

    /// Notes the next step, and says whether a barrier must come before it.
    pub fn needs_barrier(&mut self, step: &Step) -> bool {
        let bindings = match step {
            Step::Dispatch(dispatch) => &dispatch.bindings[..],
            &Step::Copy { from, to } => {
                &[Binding { slot: from, written: false }, Binding { slot: to, written: true }]
            }
            // Every other step is a barrier itself.
            _ => {
                self.clear();
                return false;
            }
        };
        let regions = |&Binding { slot, written }| {
            let slots = &self.plan.slots;
            self.aliases(slot).map(move |alias| (slots[alias], written))
        };
        let accesses: Vec<_> = bindings.iter().flat_map(regions).collect();
        let conflicts = |&(a, writes): &(Region, bool)| {
            self.pending.iter().any(|&(b, wrote)| (writes || wrote) && share_a_word(a, b))
        };
        let is_needed = self.pending.len() > MOST_PENDING || accesses.iter().any(conflicts);
        if is_needed {
            self.clear();
        }
        self.pending.extend(accesses);
        is_needed
    }
}

/// A GPU kernel may rewrite all of a word that its binding touches.
fn share_a_word(a: Region, b: Region) -> bool {
    let [a_words, b_words] = [a, b].map(|r| r.offset / 4..(r.offset + r.bytes).div_ceil(4));
    a.storage == b.storage && a_words.start < b_words.end && b_words.start < a_words.end
}

#[cfg(test)]
mod tests {
    use ferrule_program::Storage;

    use super::*;

    /// Slots 0 to 3 are apart, and slot 4 overlaps slot 3.
    fn barriers(steps: Vec<Step>) -> Vec<bool> {
        let region = |offset| Region { storage: Storage::Arena, offset, bytes: 64 };
        let slots = [0, 64, 128, 192, 224].map(region).into();
        let plan = Plan { slots, arena_bytes: 288, steps };
        let mut hazards = Hazards::new(&plan);
        plan.steps.iter().map(|step| hazards.needs_barrier(step)).collect()
    }

    fn copy(from: u32, to: u32) -> Step {
        Step::Copy { from: Slot(from), to: Slot(to) }
    }

    #[test]
    fn only_dependent_steps_are_parted() {
        assert_eq!(barriers(vec![copy(0, 1), copy(0, 2), copy(1, 3)]), [false, false, true]);
        assert_eq!(barriers(vec![copy(0, 1), copy(2, 0)]), [false, true]);
        assert_eq!(barriers(vec![copy(0, 3), copy(1, 4)]), [false, true]);
    }

    #[test]
    fn a_swapped_slot_may_name_either_region() {
        let steps = vec![Step::Swap(Slot(2), Slot(3)), copy(0, 2), copy(4, 1)];
        assert_eq!(barriers(steps), [false, false, true]);
    }
}
