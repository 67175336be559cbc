//! Tiles, as the fragments of NVIDIA's `mma` and of AMD's MFMA and WMMA.
//!
//! Each invocation holds its share of a tile as a vector of `half`, `i16` (for `bf16`) or `float`,
//! so a factor's type says which instruction multiplies it. The order along K is free as long as
//! both factors agree, and is the one that loads fastest.

use ferrule_kernel::Scalar;
use ferrule_program::GpuArchitecture::{self, *};
use llvm_sys::LLVMOpcode::*;

use super::Gpu;
use crate::function::{Operand, Shape};

/// The elements of a tile that one invocation holds.
struct Share {
    /// The row and column of the first.
    origin: [Operand; 2],
    /// The row and column of each run of neighbours, from there.
    runs: Vec<[usize; 2]>,
    run_length: usize,
}

/// How many elements of a factor, and of a sum, an invocation of an AMD GPU holds.
fn amd_counts(architecture: GpuArchitecture) -> [usize; 2] {
    match architecture {
        Gfx90a | Gfx942 => [4, 4],
        Gfx1100 | Gfx1101 | Gfx1102 => [16, 8],
        _ => [8, 8],
    }
}

impl Gpu<'_> {
    /// The invocation's place, divided by `divisor`, modulo `count`, times `factor`.
    fn digit(&self, divisor: usize, count: usize, factor: usize) -> Operand {
        let f = self.f;
        let quotient = f.binary(LLVMLShr, self.place, self.word(divisor.ilog2() as usize));
        f.binary(LLVMMul, f.binary(LLVMAnd, quotient, self.word(count - 1)), self.word(factor))
    }

    fn element(&self, array: usize, [index, step]: [Operand; 2], at: [Operand; 2]) -> Operand {
        let f = self.f;
        let within = f.binary(LLVMAdd, f.binary(LLVMMul, at[0], step), at[1]);
        self.shared_element(array, f.binary(LLVMAdd, within, index))
    }

    /// NVIDIA's factors, but for a right one of `f32`s, are loaded by [`Self::load_matrices`].
    fn share(&self, tile: Scalar, element: Scalar) -> Share {
        let down = |count: usize, by: usize| (0..count).map(|i| [i * by, 0]).collect();
        if self.is_nvidia() {
            let (group, member) = (self.digit(4, 8, 1), |factor| self.digit(1, 4, factor));
            return match tile {
                Scalar::SumTile => {
                    Share { origin: [group, member(2)], runs: down(2, 8), run_length: 2 }
                }
                _ => Share { origin: [member(1), group], runs: down(4, 4), run_length: 1 },
            };
        }
        let ([factors, sums], line) = (amd_counts(self.architecture), self.digit(1, 16, 1));
        let depth = |count: usize| self.digit(16, 16 / count, count);
        match tile {
            Scalar::LeftTile => {
                let run_length = factors.min(128 / element.bits());
                let runs = (0..factors).step_by(run_length).map(|column| [0, column]).collect();
                Share { origin: [line, depth(factors)], runs, run_length }
            }
            Scalar::RightTile => {
                Share { origin: [depth(factors), line], runs: down(factors, 1), run_length: 1 }
            }
            // The halves of a wave that each hold whole factors take turns at the rows of the sum.
            _ if factors == 16 => {
                Share { origin: [self.digit(16, 2, 1), line], runs: down(sums, 2), run_length: 1 }
            }
            _ => Share { origin: [depth(sums), line], runs: down(sums, 1), run_length: 1 },
        }
    }

    fn run_addresses(&self, array: usize, place: [Operand; 2], share: &Share) -> Vec<Operand> {
        let (first, scalar) =
            (self.element(array, place, share.origin), self.kernel.workgroup.shared[array].scalar);
        let address = |&[row, column]: &[usize; 2]| {
            let rows = self.f.binary(LLVMMul, place[1], self.word(row));
            self.f.element_address(scalar, first, self.f.binary(LLVMAdd, rows, self.word(column)))
        };
        share.runs.iter().map(address).collect()
    }

    fn lanes(&self, x: Operand, count: usize) -> Vec<Operand> {
        let lane = |lane| if count == 1 { x } else { self.f.extract(x, self.word(lane)) };
        (0..count).map(lane).collect()
    }

    fn fragment_shape(&self, element: Scalar, count: usize) -> Shape {
        match element {
            Scalar::F16 => self.f.half_shape(count),
            _ => self.f.shape(element.lanes(count)),
        }
    }

    fn sum_count(&self) -> usize {
        if self.is_nvidia() { 4 } else { amd_counts(self.architecture)[1] }
    }

    pub(super) fn zero_sum(&self) -> Operand {
        self.f.zero(self.fragment_shape(Scalar::F32, self.sum_count()))
    }

    /// The words of 16 rows of a left factor, or of a narrow right one turned over.
    fn load_matrices(&self, tile: Scalar, array: usize, place: [Operand; 2]) -> Vec<Operand> {
        let (f, row) = (self.f, self.digit(1, 16, 1));
        let per_matrix = 128 / self.kernel.workgroup.shared[array].scalar.bits();
        let load = |form: &str, count: usize, column: Operand| {
            let name = format!("llvm.nvvm.ldmatrix.sync.aligned.m8n8.{form}.b16");
            let words = f.generic(&name, &[self.element(array, place, [row, column])]);
            (0..count).map(move |index| f.field(words, index))
        };
        if tile == Scalar::RightTile {
            return load("x2.trans", 2, self.word(0)).collect();
        }
        let column = |first| f.binary(LLVMAdd, self.digit(16, 2, per_matrix), self.word(first));
        (0..16).step_by(2 * per_matrix).flat_map(|first| load("x4", 4, column(first))).collect()
    }

    pub(super) fn tile_load(
        &self,
        tile: Scalar,
        array: usize,
        index: Operand,
        step: Operand,
    ) -> Operand {
        let (f, element) = (self.f, self.kernel.workgroup.shared[array].scalar);
        let is_matrices = tile == Scalar::LeftTile || element.bits() == 16;
        let (mut parts, part_bits) = if self.is_nvidia() && is_matrices {
            (self.load_matrices(tile, array, [index, step]), 32)
        } else {
            let share = self.share(tile, element);
            let run =
                |at| self.lanes(self.load(element.lanes(share.run_length), at), share.run_length);
            let addresses = self.run_addresses(array, [index, step], &share);
            (addresses.into_iter().flat_map(run).collect(), element.bits())
        };
        if self.is_nvidia() && element == Scalar::F32 && tile != Scalar::SumTile {
            // Tensor cores would cut the low bits off, which biases every product towards zero.
            for part in &mut parts {
                let single = f.cast(LLVMBitCast, *part, f.shape(element.lanes(1)));
                *part = f.intrinsic("llvm.nvvm.f2tf32.rna", &[], &[single]);
            }
        }
        let count = parts.len() * part_bits / element.bits();
        f.cast(LLVMBitCast, f.pack(&parts), self.fragment_shape(element, count))
    }

    pub(super) fn tile_store(&self, array: usize, index: Operand, step: Operand, sum: Operand) {
        let share = self.share(Scalar::SumTile, Scalar::F32);
        let (lanes, addresses) =
            (self.lanes(sum, self.sum_count()), self.run_addresses(array, [index, step], &share));
        for (run, address) in lanes.chunks(share.run_length).zip(addresses) {
            self.store(Scalar::F32.lanes(run.len()), address, self.f.pack(run));
        }
    }

    pub(super) fn tile_multiply(&self, left: Operand, right: Operand, sum: Operand) -> Operand {
        let count = if self.is_nvidia() { 8 } else { amd_counts(self.architecture)[0] };
        let element = [Scalar::F16, Scalar::I16]
            .into_iter()
            .find(|&element| self.fragment_shape(element, count) == self.f.shape_of(left))
            .unwrap_or(Scalar::F32);
        match self.architecture {
            _ if self.is_nvidia() => self.mma(element, left, right, sum),
            Gfx90a | Gfx942 => self.mfma(element, left, right, sum),
            _ => {
                let factor = if element == Scalar::F16 { "f16" } else { "bf16" };
                let (name, overloads) = (
                    format!("llvm.amdgcn.wmma.f32.16x16x16.{factor}"),
                    [sum, left].map(|x| self.f.shape_of(x)),
                );
                self.f.intrinsic(&name, &overloads, &[left, right, sum])
            }
        }
    }

    fn mma(&self, element: Scalar, left: Operand, right: Operand, sum: Operand) -> Operand {
        let f = self.f;
        let (depth, types, steps) = match element {
            Scalar::F16 if self.architecture == Sm75 => (8, "f32.f32", 2),
            Scalar::F16 => (16, "f32.f32", 1),
            Scalar::I16 => (16, "bf16", 1),
            _ => (8, "tf32", 2),
        };
        let register =
            if element == Scalar::F16 { f.half_shape(2) } else { f.integer_shape(32, 1) };
        let registers = |factor, elements: usize| {
            let count = elements * element.bits() / 32;
            let words = self.lanes(f.cast(LLVMBitCast, factor, f.integer_shape(32, count)), count);
            words.into_iter().map(|word| f.cast(LLVMBitCast, word, register)).collect::<Vec<_>>()
        };
        let (left, right) = (registers(left, 8), registers(right, 4));
        let name = format!("llvm.nvvm.mma.m16n8k{depth}.row.col.{types}");
        let parts = left.chunks(left.len() / steps).zip(right.chunks(right.len() / steps));
        let sums = parts.fold(self.lanes(sum, 4), |sums, (left, right)| {
            let added = f.intrinsic(&name, &[], &[left, right, &sums].concat());
            (0..4).map(|index| f.field(added, index)).collect()
        });
        f.pack(&sums)
    }

    fn mfma(&self, element: Scalar, left: Operand, right: Operand, sum: Operand) -> Operand {
        let (f, plain) = (self.f, self.word(0));
        let (form, count) = match element {
            Scalar::F16 => ("16x16x16f16", 4),
            Scalar::I16 => ("16x16x16bf16.1k", 4),
            _ => ("16x16x8.xf32", 2),
        };
        (0..4).step_by(count).fold(sum, |sum, first| {
            let [left, right] = [left, right].map(|x| f.shuffle(x, x, first..first + count));
            let operands = [left, right, sum, plain, plain, plain];
            f.intrinsic(&format!("llvm.amdgcn.mfma.f32.{form}"), &[], &operands)
        })
    }
}
