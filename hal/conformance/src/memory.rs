//! Allocation, transfers and foreign memory.

use std::sync::Arc;

use ferrule_hal::{Buffer, ErrorKind, Span};
use ferrule_program::ALIGNMENT;

use crate::Subject;
use crate::command_buffers::noise;
use crate::subject::{Run, binding};

pub fn buffers_are_aligned_and_counted(subject: &Subject) {
    let sizes = [0, 1, 63, 65, 4097, 300_001, 300_001, (2 << 20) + 1];
    let buffers = sizes.map(|bytes| subject.buffer(&vec![bytes as u8; bytes]));
    assert_eq!(subject.device.memory().stats().bytes_in_use, sizes.iter().sum());
    for (buffer, bytes) in buffers.into_iter().zip(sizes) {
        assert_eq!(buffer.span().address % ALIGNMENT as u64, 0);
        assert!(subject.read::<u8>(&buffer) == vec![bytes as u8; bytes]);
    }
    let stats = subject.device.memory().stats();
    assert_eq!((stats.bytes_in_use, stats.peak_bytes_in_use), (0, sizes.iter().sum()));
}

pub fn an_impossible_allocation_is_an_error(subject: &Subject) {
    for bytes in [1 << 60, usize::MAX] {
        let error = subject.device.memory().allocate(bytes).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::ResourceExhausted);
    }
    assert_eq!(subject.read::<u8>(&subject.buffer(&[1_u8])), [1]);
}

pub fn transfers_at_odd_sizes_and_offsets(subject: &Subject) {
    for (offset, bytes) in [(0, 1), (3, 0), (1, 6), (5, 70_001), (64, (9 << 20) + 3)] {
        let (mut expected, patch) = (vec![7_u8; offset + bytes + 9], noise(bytes));
        let (buffer, mut part) = (subject.buffer(&expected), vec![0; bytes]);
        let address = buffer.span().address + offset as u64;
        // SAFETY: the part lies within the buffer, which no work uses.
        unsafe {
            subject.device.write(address, &patch).unwrap();
            subject.device.read(address, &mut part).unwrap();
        }
        expected[offset..][..bytes].copy_from_slice(&patch);
        assert!(part == patch && subject.read::<u8>(&buffer) == expected, "{bytes} at {offset}");
    }
}

pub fn foreign_memory_is_used_in_place_and_released(subject: &Subject) {
    let (mut value, owner) = (20_u32, subject.buffer(&[20_u32]));
    let span = match subject.device.shares_host_memory() {
        true => Span { address: (&raw mut value).expose_provenance() as u64, bytes: 4 },
        false => owner.span(),
    };
    // SAFETY: both places outlive the buffer.
    let buffer = Arc::new(unsafe { Buffer::foreign(span, Box::new(owner.clone())) });
    let commands = subject.record(vec![binding(0, 4)], vec![subject.affine(0, 0, 2, 1)]).unwrap();
    subject.run(Run::new(&commands, vec![&buffer])).unwrap();
    assert_eq!((subject.read::<u32>(&buffer)[0], Arc::strong_count(&owner)), (41, 2));
    drop(buffer);
    assert_eq!(Arc::strong_count(&owner), 1);
}
