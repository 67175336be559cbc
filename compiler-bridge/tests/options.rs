//! Reads compile options from their wire form.

use ferrule_compiler_bridge::{CompileOptions, DeviceAssignment, Error};

/// A field that holds a short message.
fn field(tag: u8, message: &[u8]) -> Vec<u8> {
    [&[tag << 3 | 2, message.len() as u8], message].concat()
}

#[test]
fn no_bytes_give_the_defaults() {
    assert_eq!(CompileOptions::parse(&[]), Ok(CompileOptions::default()));
}

#[test]
fn an_assignment_has_one_list_of_replicas_for_each_partition() {
    let expected =
        [&[1 << 3, 1, 2 << 3, 2], &field(3, &field(1, &[4]))[..], &field(3, &field(1, &[6]))];
    assert_eq!(DeviceAssignment(vec![vec![4], vec![6]]).encode(), expected.concat());
}

#[test]
fn the_needed_fields_are_read_and_others_skipped() {
    let assignment = DeviceAssignment(vec![vec![4], vec![6]]);
    let no_ordinal = [&[1 << 3][..], &[0xff; 9], &[1]].concat();
    let build =
        [no_ordinal, field(3, b"\x08\x01"), vec![5 << 3, 2], field(9, &assignment.encode())];
    let options = CompileOptions::parse(&[field(3, &build.concat()), vec![4 << 3, 1]].concat());
    let device_assignment = Some(assignment);
    let defaults = CompileOptions::default();
    assert_eq!(
        options,
        Ok(CompileOptions { partitions: 2, device_assignment, portable: true, ..defaults })
    );
}

#[test]
fn malformed_options_are_invalid() {
    let mismatched = field(3, &field(9, &DeviceAssignment(vec![vec![0, 1]]).encode()));
    for bytes in [&mismatched[..], &mismatched[..3]] {
        assert!(matches!(CompileOptions::parse(bytes), Err(Error::Invalid(_))));
    }
}
