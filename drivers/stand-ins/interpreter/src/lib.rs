//! Runs the PTX and the AMD machine code that Ferrule makes, for tests on machines with no GPU.
//!
//! It is strict: an instruction that it does not know, an access that is misaligned or out of
//! bounds, a race on shared memory, and a barrier or shuffle that only some threads reach are all
//! faults. It knows the vendors' manuals, and nothing of the compiler or of any driver.
//!
//! Tests run it unoptimised, so its loops over lanes are plain `while` loops on slices.

mod amd;
mod lanewise;
mod matrix;
mod memory;
mod ptx;

use std::ffi::CStr;
use std::fmt;

use ferrule_program::{FloatMode, Format, GpuArchitecture};
pub use memory::{Allocation, Memory};
use memory::{Global, Spaces};

/// Why a kernel cannot be loaded, or what it did wrong.
#[derive(Clone, Debug, PartialEq)]
pub struct Fault(String);

type Result<T> = std::result::Result<T, Fault>;

macro_rules! fault {
    ($($message:tt)*) => { $crate::Fault(format!($($message)*)) };
}

macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err($crate::fault!($($message)*));
        }
    };
}

pub(crate) use {fault, require};

impl Fault {
    fn at(self, instruction: &str) -> Self {
        fault!("{self}, in `{instruction}`")
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Fault {}

/// What a kernel says of itself.
#[derive(Default)]
struct Signature {
    name: String,
    parameter_count: usize,
    block: u32,
    shared_bytes: usize,
    /// Its read-only memory, which lies at [`memory::DATA_ADDRESS`].
    data: Vec<u8>,
}

/// Where a warp or a wave has stopped.
#[derive(Clone, Copy, PartialEq)]
enum Pause {
    /// At the barrier with this place in the code.
    Barrier(usize),
    Ended,
}

/// A warp or a wave.
trait Subgroup {
    fn resume(&mut self, spaces: &mut Spaces) -> Result<Pause>;
}

trait Code: Send + Sync {
    /// The subgroup of `threads` threads from `first` on, in a block.
    fn start(&self, block: u32, first: u32, threads: u32) -> Box<dyn Subgroup + '_>;
}

pub struct Kernel {
    signature: Signature,
    width: u32,
    code: Box<dyn Code>,
}

/// The whole of an image, of which a vendor's driver is given only the start.
///
/// # Safety
/// `start` points to text that ends in NUL, or to an ELF file that ends with its section headers.
pub unsafe fn image_at<'a>(start: *const u8) -> &'a [u8] {
    // SAFETY: as the caller promises. An ELF file's header holds a NUL.
    unsafe {
        let text = CStr::from_ptr(start.cast()).to_bytes();
        if !text.starts_with(&object::elf::ELFMAG) {
            return text;
        }
        let header =
            start.cast::<object::elf::FileHeader64<object::LittleEndian>>().read_unaligned();
        let [count, each] =
            [header.e_shnum, header.e_shentsize].map(|x| x.get(object::LittleEndian));
        let table = header.e_shoff.get(object::LittleEndian) as usize;
        std::slice::from_raw_parts(start, table + usize::from(count) * usize::from(each))
    }
}

impl Kernel {
    /// Refuses code that `gpu` could not run.
    pub fn load(image: &[u8], gpu: GpuArchitecture) -> Result<Self> {
        let (signature, code) = if gpu.format() == Format::Ptx {
            ptx::load(image, gpu)?
        } else {
            amd::load(image, gpu)?
        };
        let (limits, Signature { block, shared_bytes, .. }) = (gpu.limits(), &signature);
        require!(
            (1..=limits.workgroup_size).contains(&(*block as usize)),
            "its blocks are of {block}"
        );
        require!(*shared_bytes <= limits.shared_bytes, "it shares {shared_bytes} bytes");
        Ok(Self { signature, width: gpu.subgroup_size() as u32, code })
    }

    pub fn name(&self) -> &str {
        &self.signature.name
    }

    /// Each parameter is of eight bytes.
    pub fn parameter_count(&self) -> usize {
        self.signature.parameter_count
    }

    /// The size of block that it must be launched with.
    pub fn block(&self) -> [u32; 3] {
        [self.signature.block, 1, 1]
    }

    /// Runs on the calling thread. Blocks run last first, so that none can count on their order.
    pub fn launch(
        &self,
        grid: [u32; 3],
        block: [u32; 3],
        parameters: &[u64],
        memory: &dyn Memory,
    ) -> Result<()> {
        let (count, needed) = (self.parameter_count(), self.block());
        require!(block == needed, "the kernel needs blocks of {needed:?}, not {block:?}");
        require!(
            parameters.len() == count,
            "it takes {count} parameters, not {}",
            parameters.len()
        );
        let threads = u64::from(grid[0]) * u64::from(block[0]);
        require!(grid[1..] == [1, 1] && (1..1 << 32).contains(&threads), "the grid is {grid:?}");
        let _mode = FloatMode::standard();
        let global = Global::new(memory, &self.signature.data, parameters);
        let mut spaces = Spaces::new(global, self.signature.shared_bytes);
        (0..grid[0]).rev().try_for_each(|block| {
            self.run_block(block, &mut spaces).map_err(|fault| fault!("block {block}: {fault}"))
        })
    }

    fn run_block(&self, block: u32, spaces: &mut Spaces) -> Result<()> {
        let (size, width) = (self.signature.block, self.width);
        let start = |first| self.code.start(block, first, width.min(size - first));
        let mut subgroups: Vec<_> = (0..size).step_by(width as usize).map(start).collect();
        spaces.shared.spoil();
        loop {
            spaces.shared.pass_barrier();
            let pauses = subgroups.iter_mut().map(|subgroup| subgroup.resume(spaces));
            let pauses = pauses.collect::<Result<Vec<Pause>>>()?;
            require!(pauses.iter().all(|&p| p == pauses[0]), "only some threads reach a barrier");
            if pauses[0] == Pause::Ended {
                return Ok(());
            }
        }
    }
}

/// What a register holds before it is written: a NaN of every size, and no address.
const UNWRITTEN: u64 = 0xfffa_ffad_fffa_ffad;

/// Runs `$body` for each lane in a mask.
macro_rules! each_lane {
    ($lane:ident in $mask:expr => $body:expr) => {{
        let (mut rest, mut $lane): (u64, usize) = ($mask, 0);
        while rest != 0 {
            if rest & 1 != 0 {
                $body;
            }
            rest >>= 1;
            $lane += 1;
        }
    }};
}

pub(crate) use each_lane;

/// Splits at the separators that lie outside brackets of any kind.
fn split_outside_brackets(text: &str, separators: &[char]) -> impl Iterator<Item = String> {
    let mut depth = 0;
    let parts = text.split(move |c| {
        depth += i32::from("[{(".contains(c)) - i32::from("]})".contains(c));
        depth == 0 && separators.contains(&c)
    });
    parts.map(str::trim).filter(|part| !part.is_empty()).map(str::to_owned)
}

/// In decimal, or in hexadecimal after `0x`.
fn parse_integer(text: &str) -> Option<u64> {
    match (text.strip_prefix('-'), text.strip_prefix("0x")) {
        (Some(magnitude), _) => parse_integer(magnitude).map(u64::wrapping_neg),
        (_, Some(digits)) => u64::from_str_radix(digits, 16).ok(),
        _ => text.parse().ok(),
    }
}
