//! Allocation and import.

use std::sync::Arc;

use ferrule_hal::ErrorKind;
use ferrule_program::ALIGNMENT;

use crate::Subject;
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

pub fn imported_memory_is_used_in_place_and_released(subject: &Subject) {
    let (mut value, owner) = (20_u32, Arc::new(()));
    // SAFETY: the value outlives the buffer.
    let buffer =
        unsafe { subject.device.import((&raw mut value).cast(), 4, Box::new(owner.clone())) };
    let buffer = Arc::new(buffer.unwrap());
    let commands = subject.record(vec![binding(0, 4)], vec![subject.affine(0, 0, 2, 1)]).unwrap();
    subject.run(Run::new(&commands, vec![&buffer])).unwrap();
    assert_eq!(Arc::strong_count(&owner), 2);
    drop(buffer);
    assert_eq!((value, Arc::strong_count(&owner)), (41, 1));
}
