//! The axes along which devices are arranged.
//!
//! Each axis of a client's mesh is cut into axes of prime size. Meshes of different shapes then
//! share their axes, and a reshape can deal one client's axis out to several of a tensor's.

use ferrule_program::Groups;
use itertools::Itertools;
use smallvec::SmallVec;

pub type Axis = u8;
/// From major to minor.
pub type Axes = SmallVec<[Axis; 8]>;
/// A bit for each axis.
pub(super) type AxisSet = u64;

pub struct Mesh {
    devices: usize,
    axes: Vec<PrimeAxis>,
}

#[derive(PartialEq)]
struct PrimeAxis {
    size: usize,
    /// Of each device.
    coordinates: Vec<u32>,
    /// The axes, itself among them, whose coordinates together name a device. Meshes of 2 by 3 and
    /// of 3 by 2 have different frames, and no sharding mixes frames.
    frame: AxisSet,
}

impl Mesh {
    pub fn new(devices: usize) -> Self {
        Self { devices, axes: Vec::new() }
    }

    pub fn devices(&self) -> usize {
        self.devices
    }

    /// The axes of a mesh that holds `order` in row-major order, unless that is not every device
    /// once or there are too many axes.
    pub fn declare(&mut self, shape: &[usize], order: &[u32]) -> Option<Vec<Axes>> {
        let count = shape.iter().try_fold(1_usize, |count, &size| count.checked_mul(size))?;
        if count != self.devices || !order.iter().copied().sorted().eq(0..count as u32) {
            return None;
        }
        let primes = shape.iter().map(|&size| prime_factors(size)).collect_vec();
        let mut stride = count;
        let frame = primes.concat().into_iter().map(|size| {
            stride /= size;
            let mut coordinates = vec![0; count];
            for (place, &device) in order.iter().enumerate() {
                coordinates[device as usize] = (place / stride % size) as u32;
            }
            (size, coordinates)
        });
        let first = self.add_frame(frame.collect())?;
        let mut next = first as Axis..;
        let named = primes.iter().map(|primes| next.by_ref().take(primes.len()).collect());
        Some(named.collect())
    }

    /// Gives the first of the frame's axes, which may be there already.
    fn add_frame(&mut self, frame: Vec<(usize, Vec<u32>)>) -> Option<usize> {
        let placed_at = |first: usize| {
            let set =
                (first..first + frame.len()).map(|axis| (1 as AxisSet).checked_shl(axis as u32));
            let set: AxisSet = set.sum::<Option<_>>()?;
            let axis = |(size, coordinates)| PrimeAxis { size, coordinates, frame: set };
            Some(frame.iter().cloned().map(axis).collect_vec())
        };
        let is_at =
            |first| placed_at(first).is_some_and(|new| self.axes[first..].starts_with(&new));
        let first = self.axes.len();
        (0..first).find(|&first| is_at(first)).or_else(|| {
            self.axes.extend(placed_at(first)?);
            Some(first)
        })
    }

    /// How many tiles some axes make.
    pub fn size(&self, axes: &[Axis]) -> usize {
        axes.iter().map(|&axis| self.axes[usize::from(axis)].size).product()
    }

    /// Whether the axes are distinct and of one frame.
    pub fn are_independent(&self, axes: &[Axis]) -> bool {
        (0..axes.len()).all(|at| self.excluded_by(&axes[..at]) >> axes[at] & 1 == 0)
    }

    /// The axes that cannot be used together with these.
    pub(super) fn excluded_by(&self, axes: &[Axis]) -> AxisSet {
        axes.iter().fold(0, |set, &axis| set | 1 << axis | !self.axes[usize::from(axis)].frame)
    }

    /// The longest start of `axes` that divides `extent`.
    pub(super) fn dividing<'a>(&self, axes: &'a [Axis], extent: usize) -> &'a [Axis] {
        let divides = |count: &usize| extent.is_multiple_of(self.size(&axes[..*count]));
        &axes[..(1..=axes.len()).take_while(divides).count()]
    }

    /// Each device's place in row-major order along some axes.
    pub(super) fn positions(&self, axes: &[Axis]) -> Vec<u32> {
        let axes = || axes.iter().map(|&axis| &self.axes[usize::from(axis)]);
        let position = |device| axes().fold(0, |p, a| p * a.size as u32 + a.coordinates[device]);
        (0..self.devices).map(position).collect()
    }

    /// The devices that differ only along `axes`, in the order of their positions.
    pub fn groups(&self, axes: &[Axis]) -> Groups {
        let excluded = if axes.is_empty() { AxisSet::MAX } else { self.excluded_by(axes) };
        let others = (0..self.axes.len() as Axis).filter(|axis| excluded >> axis & 1 == 0);
        let order = self.ordered(&others.chain(axes.iter().copied()).collect_vec());
        order.chunks(self.size(axes)).map(Vec::from).collect()
    }

    /// Every device, in the order of its position along `axes`.
    pub(super) fn ordered(&self, axes: &[Axis]) -> Vec<u32> {
        let positions = self.positions(axes);
        (0..self.devices as u32).sorted_by_key(|&device| positions[device as usize]).collect()
    }
}

fn prime_factors(mut number: usize) -> Vec<usize> {
    let mut primes = Vec::new();
    while let Some(prime) = (2..=number).find(|&divisor| number.is_multiple_of(divisor)) {
        primes.push(prime);
        number /= prime;
    }
    primes
}
