//! `ldmatrix` and `mma`, with the fragments that NVIDIA's manual of PTX describes. There a lane's
//! *group* is its number divided by four, and its place in the group the remainder.

use ferrule_program::GpuArchitecture;

use super::Loader;
use super::decode::unknown;
use super::warp::{ALL_LANES, Action, LANES, THREAD_ROW};
use crate::matrix::{Element, Layout, Product};
use crate::memory::{Space, check_alignment};
use crate::{Result, each_lane, require};

/// Also that of a left factor of 16-bit elements, with eight elements if it is 16 deep.
fn in_pairs(lane: usize, i: usize) -> (usize, usize) {
    (lane / 4 + 8 * (i / 2 % 2), 2 * (lane % 4) + i % 2 + 8 * (i / 4))
}

fn right_in_pairs(lane: usize, i: usize) -> (usize, usize) {
    (2 * (lane % 4) + i % 2 + 8 * (i / 2), lane / 4)
}

const SUM: Layout = (4, in_pairs);
const TF32_LEFT: Layout = (4, |lane, i| (lane / 4 + 8 * (i % 2), lane % 4 + 4 * (i / 2)));
const TF32_RIGHT: Layout = (2, |lane, i| (lane % 4 + 4 * i, lane / 4));

impl Loader {
    /// Lanes 0 to 7 give the addresses of the rows of the first matrix, the next eight of the
    /// second, and so on. Each group gets a row of each, or if `trans` a column.
    pub(super) fn load_matrices(
        &mut self,
        form: &[&str],
        to: &str,
        address: &str,
    ) -> Result<Action> {
        let (rows, (base, offset)) = (self.rows(to)?, self.address(address)?);
        let (count, is_turned) = (format!("x{}", rows.len()), form.ends_with(&["trans"]));
        require!(form.len() == 1 + usize::from(is_turned) && form[0] == count, "{}", unknown());
        Ok(Action::Collective(Box::new(move |r, _, spaces| {
            let starts: [u64; LANES] =
                std::array::from_fn(|lane| r[base + lane].wrapping_add(offset));
            for (starts, &to) in starts.chunks(8).zip(&rows) {
                starts.iter().try_for_each(|&start| check_alignment(start, 16))?;
                each_lane!(lane in ALL_LANES => {
                    let (group, pair, thread) = (lane / 4, 2 * (lane % 4), r[THREAD_ROW + lane] as u32);
                    let mut load = |row: usize, column: usize, bytes| {
                        spaces.load(Space::Shared, thread, starts[row] + 2 * column as u64, bytes)
                    };
                    r[to + lane] = match is_turned {
                        true => load(pair, group, 2)? | load(pair + 1, group, 2)? << 16,
                        false => load(group, pair, 4)?,
                    };
                });
            }
            Ok(())
        })))
    }

    pub(super) fn multiply_matrices(
        &mut self,
        shape: &str,
        ty: &str,
        operands: [&str; 4],
    ) -> Result<Action> {
        let (element, depth) = match (shape, ty) {
            ("m16n8k8", "f16") => (Element::F16, 8),
            _ if self.target < GpuArchitecture::Sm80 => return Err(unknown()),
            ("m16n8k16", "f16") => (Element::F16, 16),
            ("m16n8k16", "bf16") => (Element::Bf16, 16),
            ("m16n8k8", "tf32") => (Element::Tf32, 8),
            _ => return Err(unknown()),
        };
        let (layouts, per_register): ([Layout; 3], _) = match element {
            Element::Tf32 => ([TF32_LEFT, TF32_RIGHT, SUM], 1),
            _ => ([(depth / 2, in_pairs), (depth / 4, right_in_pairs), SUM], 2),
        };
        let rows = operands.into_iter().map(|x| self.rows(x)).collect::<Result<Vec<_>>>()?;
        let counts = [4, layouts[0].0 / per_register, layouts[1].0 / per_register, 4];
        require!(rows.iter().map(Vec::len).eq(counts), "the fragments do not fit the shape");
        let product = Product { element, lanes: LANES, depth, layouts };
        Ok(Action::Collective(Box::new(move |r, _, _| {
            let sums = product.run(|operand, number, lane| r[rows[1 + operand][number] + lane])?;
            sums.into_iter().enumerate().for_each(|(i, x)| r[rows[0][i % 4] + i / 4] = x);
            Ok(())
        })))
    }
}
