//! The product of matrices whose elements are spread over the registers of a subgroup.

use crate::lanewise::{half, single};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Element {
    F16,
    Bf16,
    /// The hardware ignores the 13 low bits.
    Tf32,
    F32,
}

impl Element {
    /// Element `index` of a lane's registers.
    fn read(self, index: usize, register: impl Fn(usize) -> u64) -> f32 {
        match self {
            Self::F16 => half(register(index / 2) >> (index % 2 * 16)),
            Self::Bf16 => single::<false>(register(index / 2) >> (index % 2 * 16) << 16),
            Self::Tf32 => single::<false>(register(index) & !0x1fff),
            Self::F32 => single::<false>(register(index)),
        }
    }
}

/// How many elements each lane holds, and from a lane and the index of one, its row and column.
pub(crate) type Layout = (usize, fn(usize, usize) -> (usize, usize));

/// No side is longer than 16.
pub(crate) struct Product {
    pub element: Element,
    pub lanes: usize,
    pub depth: usize,
    /// Of the left factor, the right one, and the sum.
    pub layouts: [Layout; 3],
}

impl Product {
    /// Each lane's elements of the new sum, one lane after another. `register` takes the number of
    /// an operand, of one of its registers, and of a lane.
    pub fn run(&self, register: impl Fn(usize, usize, usize) -> u64) -> crate::Result<Vec<u64>> {
        let (mut matrices, mut is_known) = ([[[0f32; 16]; 16]; 3], [[[false; 16]; 16]; 3]);
        for (operand, &(count, place)) in self.layouts.iter().enumerate() {
            let element = if operand == 2 { Element::F32 } else { self.element };
            crate::each_lane!(lane in u64::MAX >> (64 - self.lanes) => for index in 0..count {
                let (row, column) = place(lane, index);
                let x = element.read(index, |number| register(operand, number, lane));
                let slot = &mut matrices[operand][row][column];
                let agrees = !is_known[operand][row][column] || slot.to_bits() == x.to_bits();
                crate::require!(agrees, "two lanes disagree on an element of a matrix");
                (*slot, is_known[operand][row][column]) = (x, true);
            });
        }
        let ([left, right, sums], (count, place)) = (&matrices, self.layouts[2]);
        let element = |number: usize| {
            let (row, column) = place(number / count, number % count);
            let (mut sum, mut k) = (sums[row][column] as f64, 0);
            while k < self.depth {
                sum += left[row][k] as f64 * right[k][column] as f64;
                k += 1;
            }
            (sum as f32).to_bits() as u64
        };
        Ok((0..self.lanes * count).map(element).collect())
    }
}
