//! Shardy's attributes, and VHLO's that name a mesh's axes.

use super::{Attribute, Cursor, Encoding};
use crate::error::{Result, unsupported};

pub(crate) struct MeshAttribute<'m> {
    /// Each name and size.
    pub axes: Vec<(&'m [u8], usize)>,
    /// In row-major order. None at all means that they ascend.
    pub devices: Vec<i64>,
}

pub(crate) enum MeshReference<'m> {
    Named(&'m [u8]),
    Inline(MeshAttribute<'m>),
}

#[derive(Clone, Copy)]
pub(crate) struct AxisReference<'m> {
    pub name: &'m [u8],
    /// For a part of the axis: the size of what is more major, and its own.
    pub part: Option<[usize; 2]>,
}

pub(crate) struct ShardingAttribute<'m> {
    pub mesh: MeshReference<'m>,
    /// For each axis of the tensor, the mesh's axes and whether more may follow.
    pub dimensions: Vec<(Vec<AxisReference<'m>>, bool)>,
}

fn size(data: &mut Cursor) -> Result<usize> {
    data.signed()?.try_into().map_err(|_| data.error("a size is negative"))
}

impl<'m> Attribute<'m> {
    fn open_as(self, encoding: Encoding, codes: &[u64], what: &str) -> Result<(u64, Cursor<'m>)> {
        match self.open()? {
            ((own, code), data) if own == encoding && codes.contains(&code) => Ok((code, data)),
            _ => Err(self.is_not(what)),
        }
    }

    fn children<T>(self, data: &mut Cursor, read: fn(Self) -> Result<T>) -> Result<Vec<T>> {
        data.list(|data| read(self.child(data)?))
    }

    fn optional_child(self, data: &mut Cursor) -> Result<Option<Self>> {
        let (index, is_present) = data.flagged()?;
        Ok(is_present.then_some(Self { index, ..self }))
    }

    fn inline_string(self, data: &mut Cursor) -> Result<&'m [u8]> {
        let index = data.index()?;
        data.look_up(&self.module.strings, index, "string").copied()
    }

    pub fn mesh(self) -> Result<MeshAttribute<'m>> {
        if let ((Encoding::Vhlo, 25), mut data) = self.open()? {
            let axis = |axis: Self| {
                let (_, mut data) = axis.open_as(Encoding::Vhlo, &[24], "a mesh's axis")?;
                Ok((axis.child(&mut data)?.string()?, size(&mut data)?))
            };
            let axes =
                self.child(&mut data)?.array()?.into_iter().map(axis).collect::<Result<_>>()?;
            let devices = self.optional_child(&mut data)?.map(Self::device_numbers).transpose()?;
            return Ok(MeshAttribute { axes, devices: devices.unwrap_or_default() });
        }
        let (_, mut data) = self.open_as(Encoding::Sdy, &[2], "a mesh")?;
        let axes = self.children(&mut data, |axis| {
            let (_, mut data) = axis.open_as(Encoding::Sdy, &[1], "a mesh's axis")?;
            Ok((axis.inline_string(&mut data)?, size(&mut data)?))
        })?;
        Ok(MeshAttribute { axes, devices: data.list(Cursor::signed)? })
    }

    fn mesh_reference(self) -> Result<MeshReference<'m>> {
        Ok(match self.open()? {
            ((Encoding::Builtin, 4), mut data) => {
                MeshReference::Named(self.child(&mut data)?.string()?)
            }
            ((Encoding::Vhlo, 14), _) => MeshReference::Named(self.string()?),
            _ => MeshReference::Inline(self.mesh()?),
        })
    }

    fn axis_reference(self) -> Result<AxisReference<'m>> {
        let (name, part, (encoding, code)) = if let ((Encoding::Vhlo, 22), mut data) =
            self.open()?
        {
            let name = self.child(&mut data)?.string()?;
            let part = (data.varint()? != 0).then(|| self.child(&mut data)).transpose()?;
            (name, part, (Encoding::Vhlo, 21))
        } else {
            let (_, mut data) = self.open_as(Encoding::Sdy, &[4], "a mesh's axis")?;
            (self.inline_string(&mut data)?, self.optional_child(&mut data)?, (Encoding::Sdy, 3))
        };
        let sizes = |part: Self| {
            let (_, mut data) = part.open_as(encoding, &[code], "a part of an axis")?;
            Ok([size(&mut data)?, size(&mut data)?])
        };
        Ok(AxisReference { name, part: part.map(sizes).transpose()? })
    }

    pub fn sharding(self) -> Result<ShardingAttribute<'m>> {
        let (code, mut data) = self.open_as(Encoding::Sdy, &[6, 15, 17], "a sharding")?;
        if code != 6 {
            return Err(unsupported!("shardings with unreduced axes are not supported"));
        }
        let mesh = self.child(&mut data)?.mesh_reference()?;
        let dimensions = self.children(&mut data, |dimension| {
            let (_, mut data) = dimension.open_as(Encoding::Sdy, &[5], "a sharding")?;
            Ok((dimension.children(&mut data, Self::axis_reference)?, data.byte()? == 0))
        })?;
        Ok(ShardingAttribute { mesh, dimensions })
    }

    pub fn shardings(self) -> Result<Vec<ShardingAttribute<'m>>> {
        let (_, mut data) = self.open_as(Encoding::Sdy, &[7, 16], "a list of shardings")?;
        self.children(&mut data, Self::sharding)
    }

    pub fn manual_axes(self) -> Result<Vec<AxisReference<'m>>> {
        let (_, mut data) = self.open_as(Encoding::Sdy, &[0], "a list of axes")?;
        self.children(&mut data, |name| Ok(AxisReference { name: name.string()?, part: None }))
    }

    /// Replica groups that are given as axes of a mesh, and not as a table.
    pub fn groups_by_axes(self) -> Result<Option<(MeshReference<'m>, Vec<AxisReference<'m>>)>> {
        let ((Encoding::Vhlo, 23), mut data) = self.open()? else { return Ok(None) };
        let mesh = self.child(&mut data)?.mesh_reference()?;
        let axes = self.child(&mut data)?.array()?.into_iter().map(Self::axis_reference);
        Ok(Some((mesh, axes.collect::<Result<_>>()?)))
    }

    /// The elements of a table of devices.
    pub fn device_numbers(self) -> Result<Vec<i64>> {
        self.integers_up_to(1 << 24)
    }
}
