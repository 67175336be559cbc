pub(crate) fn load(
    _: &[u8],
    _: ferrule_program::GpuArchitecture,
) -> crate::Result<(crate::Signature, Box<dyn crate::Code>)> {
    Err(crate::fault!("AMD code is not interpreted"))
}
