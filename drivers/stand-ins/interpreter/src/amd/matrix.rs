//! MFMA and WMMA, with the layouts that AMD's manuals give. A lane's number modulo 16 is its row of
//! the left factor, and its column of the right one and of the sum.

use ferrule_program::GpuArchitecture::Gfx1200;

use super::operand::{Place, Words, unknown};
use super::wave::{Machine, ROW, Step, VECTORS};
use crate::Result;
use crate::matrix::{Element, Layout, Product};

/// Each 16 lanes hold the next `COUNT` columns.
const fn left<const COUNT: usize>() -> Layout {
    (COUNT, |lane, i| (lane % 16, (lane / 16 * COUNT + i) % 16))
}

/// Each 16 lanes hold the next `COUNT` rows.
const fn right<const COUNT: usize>() -> Layout {
    (COUNT, |lane, i| ((lane / 16 * COUNT + i) % 16, lane % 16))
}

const RDNA3: [Layout; 3] =
    [left::<16>(), right::<16>(), (8, |lane, i| (2 * i + lane / 16, lane % 16))];
const RDNA4: [Layout; 3] = [
    (8, |lane, i| (lane % 16, i / 4 * 8 + lane / 16 * 4 + i % 4)),
    (8, |lane, i| (i / 4 * 8 + lane / 16 * 4 + i % 4, lane % 16)),
    right::<8>(),
];

impl Machine {
    pub(super) fn multiply_matrices(&self, words: &Words) -> Result<Step> {
        words.allow_modifiers(&[])?;
        let (cdna, rdna) = (
            [left::<4>(), right::<4>(), right::<4>()],
            if self.gpu < Gfx1200 { RDNA3 } else { RDNA4 },
        );
        let (element, depth, layouts) = match &words.name[..] {
            "v_mfma_f32_16x16x16f16" | "v_mfma_f32_16x16x16_f16" => (Element::F16, 16, cdna),
            "v_mfma_f32_16x16x16bf16_1k" | "v_mfma_f32_16x16x16_bf16" => (Element::Bf16, 16, cdna),
            "v_mfma_f32_16x16x8_xf32" => (Element::Tf32, 8, [left::<2>(), right::<2>(), cdna[2]]),
            "v_wmma_f32_16x16x16_f16" => (Element::F16, 16, rdna),
            "v_wmma_f32_16x16x16_bf16" => (Element::Bf16, 16, rdna),
            _ => return Err(unknown()),
        };
        let (x, product) =
            (self.operands(words, "f32")?, Product { element, lanes: self.lanes, depth, layouts });
        let (to, count) = (x[0].vector()?, layouts[2].0);
        Ok(Step::Effect(Box::new(move |wave, _| {
            wave.require_all_active()?;
            let sums = product.run(|operand, number, lane| match x[1 + operand].place {
                Place::Vector(first) => wave.cells[VECTORS + (first + number) * ROW + lane],
                _ => wave.uniform(&x[1 + operand]),
            })?;
            for (i, sum) in sums.into_iter().enumerate() {
                wave.cells[VECTORS + (to + i % count) * ROW + i / count] = sum;
            }
            Ok(())
        })))
    }
}
