//! Writes a map whose crossing loads go through a tile of shared memory.

use ferrule_kernel::{Cast, Index};
use itertools::Itertools;

use super::points::{Points, from_storage};
use crate::elementwise::storage_scalar;
use crate::emit::TermEmitter;
use crate::gpu::transpose::{SIDE, Transpose};

impl Points<'_, '_> {
    pub(super) fn transpose(&mut self) {
        let nest = self.nest;
        let transpose = Transpose::of(nest, &self.dependence).expect("it was scheduled as one");
        let place = self.kernel.workgroup.unravel(&transpose.grid(nest));
        self.go_to(&transpose.batch, &place[0], 1);
        // An odd length puts each row in another bank.
        let cell = |[across, along]: [Index; 2]| along * (SIDE as i64 + 1) + across;
        let at = |side: usize, cell: &[Index; 2]| {
            place[1 + side].clone() * SIDE as i64 + cell[side].clone()
        };
        let elements = transpose.loads.iter().map(|&id| nest.terms[id].element).collect_vec();
        let array = |&element| self.b().shared_array(storage_scalar(element), SIDE * (SIDE + 1));
        let arrays = elements.iter().map(array).collect_vec();
        let (fast, slow) =
            (self.kernel.invocation.modulo(SIDE as i64), self.kernel.invocation.div(SIDE as i64));
        let rows = self.kernel.invocations / SIDE;

        // All the loads come first, so that they wait together.
        let mut fetched = Vec::new();
        for row in (0..SIDE).step_by(rows) {
            let own = [fast.clone(), slow.clone() + row as i64];
            for (side, id) in transpose.loops.into_iter().enumerate() {
                let counter = self.clamped(&at(side, &own), nest.loops[id].extent);
                self.go_to(&[id], &counter, 1);
            }
            let (index, mut instance) = (self.kernel.word(&cell(own)), self.instances().remove(0));
            for (&id, &array) in transpose.loads.iter().zip(&arrays) {
                let value = self.term(id, &mut instance);
                let scalar = storage_scalar(nest.terms[id].element);
                fetched.push((array, index, self.b().cast(Cast::Unsigned, value, scalar)));
            }
        }
        fetched
            .into_iter()
            .for_each(|(array, index, value)| self.b().shared_store(array, index, value));
        self.b().barrier();

        self.strided(&slow, [rows, SIDE], Vec::new(), |this, row, _| {
            let own = [row, fast];
            let exists = transpose
                .loops
                .into_iter()
                .enumerate()
                .map(|(side, id)| this.go_to_if_there(&[id], &at(side, &own), 1));
            let exists = exists.collect_vec();
            let (exists, index) =
                (this.b().and(exists[0], exists[1]), this.kernel.word(&cell(own)));
            this.when(exists, &[], |this| {
                let mut instances = this.instances();
                for ((&id, &array), &element) in transpose.loads.iter().zip(&arrays).zip(&elements)
                {
                    let stored = this.b().shared_load(array, index, 1);
                    instances[0].values[id] = Some(from_storage(this.b(), stored, element));
                }
                this.store_all(&nest.stores.iter().collect_vec(), &mut instances);
                Vec::new()
            })
        });
    }
}
