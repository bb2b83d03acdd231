"""Writers of makers' formats: the libraries' own where there are any, else the bare minimum."""

import io
import struct

import numpy as np
import pytest
import tifffile


def write_czi(path, scenes, names=(), pixel=0.0, z_step=0.0):
    """`scenes` has the axes scene, Z, C, Y, X and samples. Lengths are in µm."""
    czi = pytest.importorskip("pylibCZIrw.czi")  # which has no wheels for Linux on Arm

    with czi.create_czi(str(path)) as file:
        for scene, z, c in np.ndindex(scenes.shape[:3]):
            place = (1000 * scene - 30, 7)  # stage coordinates do not start at 0
            pixels = np.ascontiguousarray(scenes[scene, z, c, ..., ::-1])
            file.write(pixels, location=place, plane={"Z": z, "C": c}, scene=scene)
        file.write_metadata(
            channel_names=dict(enumerate(names)),
            scale_x=pixel * 1e-6,
            scale_y=pixel * 1e-6,
            scale_z=z_step * 1e-6,
        )
    return path


def write_czi_frames(path, frames, scene=0, pixel=0.0):
    """`frames` holds each tile's indices by axis, its top and left, and its grey pixels."""
    czi = pytest.importorskip("pylibCZIrw.czi")

    with czi.create_czi(str(path)) as file:
        for plane, (top, left), pixels in frames:
            tile = np.ascontiguousarray(pixels[..., None])
            file.write(tile, location=(left, top), plane=plane, scene=plane.pop("S", scene))
        file.write_metadata(scale_x=pixel * 1e-6, scale_y=pixel * 1e-6)
    return path


def write_lif(path, images, dyes, pixel, z_step, tiles=None):
    """`images` maps names to uint16 arrays with the axes Z, C, Y and X.

    `tiles` gives some names a list of places on the stage, in µm. Their first axis counts those.
    """
    described = {}
    for name, pixels in images.items():
        places = (tiles or {}).get(name, ())
        depth, _, rows, columns = pixels.shape
        channels = "".join(
            f'<ChannelDescription DataType="0" ChannelTag="0" Resolution="16" Min="0" Max="1" '
            f'NameOfMeasuredQuantity="" Unit="" LUTName="Gray" IsLUTInverted="0" BitInc="0" '
            f'BytesInc="{c * pixels.strides[1]}"><ChannelProperty><Key>DyeName</Key>'
            f"<Value>Leica/{dye}</Value></ChannelProperty></ChannelDescription>"
            for c, dye in enumerate(dyes)
        )
        dimensions = "".join(
            f'<DimensionDescription DimID="{kind}" NumberOfElements="{count}" Origin="0" Unit="m" '
            f'Length="{(count - 1) * step * 1e-6}" BitInc="0" BytesInc="{pixels.strides[axis]}"/>'
            for kind, count, step, axis in [
                (1, columns, pixel, 3),
                (2, rows, pixel, 2),
                (10 if places else 3, depth, z_step, 0),
            ]
        )
        scan = "".join(f'<Tile PosY="{y * 1e-6}" PosX="{x * 1e-6}"/>' for y, x in places)
        scan = f'<Attachment Name="TileScanInfo">{scan}</Attachment>'
        described[name] = channels, dimensions, scan, pixels
    return _write_lif(path, described)


def write_colour_lif(path, picture, padding):
    """As a colour camera stores it: blue first, and with `padding` bytes after each row."""
    rows, columns, _ = picture.shape
    stored = np.pad(picture[..., ::-1].reshape(rows, -1), ((0, 0), (0, padding)))
    channels = "".join(
        f'<ChannelDescription DataType="0" ChannelTag="{3 - c}" Resolution="8" Min="0" Max="255" '
        f'NameOfMeasuredQuantity="" Unit="" LUTName="" IsLUTInverted="0" BitInc="0" '
        f'BytesInc="{c}"/>'
        for c in range(3)
    )
    dimensions = "".join(
        f'<DimensionDescription DimID="{kind}" NumberOfElements="{count}" Origin="0" Unit="" '
        f'Length="1" BitInc="0" BytesInc="{stride}"/>'
        for kind, count, stride in [(1, columns, 3), (2, rows, stored.shape[1])]
    )
    return _write_lif(path, {"A": (channels, dimensions, "", stored)})


def _write_lif(path, described):
    elements, blocks = "", b""
    for number, (name, (channels, dimensions, more, pixels)) in enumerate(described.items()):
        block = f"MemBlock_{number}"
        elements += (
            f'<Element Name="{name}"><Data><Image><ImageDescription><Channels>{channels}</Channels>'
            f"<Dimensions>{dimensions}</Dimensions></ImageDescription>{more}</Image></Data>"
            f'<Memory Size="{pixels.nbytes}" MemoryBlockID="{block}"/></Element>'
        )
        blocks += struct.pack("<IIBQBI", 0x70, 0, 0x2A, pixels.nbytes, 0x2A, len(block))
        blocks += block.encode("utf-16-le") + pixels.tobytes()
    xml = (
        '<LMSDataContainerHeader Version="2"><Element Name="project">'
        f"<Children>{elements}</Children></Element></LMSDataContainerHeader>"
    )
    head = struct.pack("<IIBI", 0x70, 2 * len(xml) + 5, 0x2A, len(xml))
    path.write_bytes(head + xml.encode("utf-16-le") + blocks)
    return path


def write_nd2(path, pixels, positions, names, pixel, z_step, taken=None, places=None):
    """`pixels` is uint16, with the axes position, Z, Y, X and components."""
    _, depth, rows, columns, components = pixels.shape
    attributes = {
        "uiWidth": columns,
        "uiHeight": rows,
        "uiWidthBytes": 2 * columns * components,
        "uiComp": components,
        "uiBpcInMemory": 16,
        "uiBpcSignificant": 16,
        "uiSequenceCount": taken or len(positions) * depth,
        "uiVirtualComponents": components,
    }
    probe = {"pFluorescentProbe": {"m_sName": ""}}
    planes = {
        f"a{c}": {"sDescription": name, "uiCompCount": components // len(names), **probe}
        for c, name in enumerate(names)
    }
    picture = {
        "bCalibrated": pixel is not None,
        "dCalibration": pixel or 1.0,
        "sPicturePlanes": {"uiCount": len(names), "sPlaneNew": planes},
    }
    if places and len(positions) == 1:
        picture |= {"dYPos": float(places[0][0]), "dXPos": float(places[0][1])}
    stack = {"eType": 4, "uLoopPars": {"uiCount": depth, "dZStep": z_step}}
    points = {f"p{p}": {"dPosName": name} for p, name in enumerate(positions)}
    for point, (y, x) in zip(points.values(), places or (), strict=False):
        point |= {"dPosY": float(y), "dPosX": float(x)}
    loops = {"eType": 2, "uLoopPars": {"Points": points}, "ppNextLevelEx": {"a": stack}}
    chunks = {
        "CustomData|AcqTimesCache!": bytes(8 * len(positions) * depth),
        "ImageAttributesLV!": _variant("SLxImageAttributes", attributes),
        "ImageMetadataSeqLV|0!": _variant("SLxPictureMetadata", picture),
        "ImageMetadataLV!": _variant(
            "SLxExperiment", loops if positions[1:] or not places else stack
        ),
    }
    for number, frame in enumerate(pixels.reshape(-1, *pixels.shape[2:])[:taken]):
        chunks[f"ImageDataSeq|{number}!"] = bytes(8) + frame.tobytes()  # after a time stamp
    content = _chunk("ND2 FILE SIGNATURE CHUNK NAME01!", b"Ver3.0".ljust(64, b"\0"), 32)
    table = b""
    for name, data in chunks.items():
        table += name.encode() + struct.pack("<QQ", len(content), len(data))
        content += _chunk(name, data, 4072)
    table += b"ND2 CHUNK MAP SIGNATURE 0000001!" + struct.pack("<Q", len(content))
    path.write_bytes(content + _chunk("ND2 FILEMAP SIGNATURE NAME 0001!", table, 32))
    return path


def _chunk(name, data, name_bytes):
    head = struct.pack("<IIQ", 0x0ABECEDA, name_bytes, len(data))
    return head + name.encode().ljust(name_bytes, b"\0") + data


def _variant(name, value):
    def element(name, value):
        if isinstance(value, dict):
            inner = "".join(element(*item) for item in value.items())
            return f'<{name} runtype="CLxListVariant">{inner}</{name}>'
        kind = {bool: "bool", int: "lx_int32", float: "double", str: "CLxStringW"}[type(value)]
        return f'<{name} runtype="{kind}" value="{value}"/>'

    return f'<variant version="1.0">{element(name, value)}</variant>'.encode()


def write_olympus(path, pixels, dyes, pixel, z_step):
    """An OIF with its folder, or an OIB. `pixels` has the axes C, Z, Y and X."""
    sections = {
        "ProfileSaveInfo": {"Name": '"a"', "Version": '"1.2.6.0"'},
        "Reference Image Parameter": {
            **dict.fromkeys(["HeightConvertValue", "WidthConvertValue"], pixel),
            **dict.fromkeys(["HeightUnit", "WidthUnit"], '"um"'),
        },
        "Axis 3 Parameters Common": {"Interval": z_step * 1000, "PixUnit": '"nm"'},
    }
    sections |= {f"Channel {c + 1} Parameters": {"DyeName": f'"{d}"'} for c, d in enumerate(dyes)}
    planes = {}
    for c, z in np.ndindex(pixels.shape[:2]):
        tifffile.imwrite(stream := io.BytesIO(), pixels[c, z], metadata=None)
        planes[f"s_C{c + 1:03}Z{z + 1:03}.tif"] = stream.getvalue()
    if path.suffix == ".oif":
        path.write_bytes(_settings(sections))
        (folder := path.with_suffix(".oif.files")).mkdir()
        for name, data in planes.items():
            (folder / name).write_bytes(data)
        return path
    files = {"a.oif": _settings(sections), **planes}
    info = {f"Stream{number:05}": name for number, name in enumerate(files)}
    streams = {stream: files[name] for stream, name in info.items()}
    streams["OibInfo.txt"] = _settings({"OibSaveInfo": info | {"MainFileName": "Stream00000"}})
    path.write_bytes(_compound_file(streams))
    return path


def _settings(sections):
    lines = []
    for title, values in sections.items():
        lines += [f"[{title}]", *(f"{key}={value}" for key, value in values.items())]
    return "\r\n".join(lines).ljust(2047, "\n").encode("utf-16")


def _compound_file(streams):
    """An OLE file. Each stream fills 8 sectors, the least that needs no mini stream."""
    end, free = 0xFFFFFFFE, 0xFFFFFFFF

    def entry(name, kind, right, child, start, size):
        title = (name + "\0").encode("utf-16-le")
        return struct.pack(
            "<64sHBBIII36xIQ", title, len(title), kind, 1, free, right, child, start, size
        )

    def chain(count):
        table.extend([*range(len(table) + 1, len(table) + count), end])

    table, body = [0xFFFFFFFD], b""
    directory = entry("Root Entry", 5, free, 1, end, 0)
    for number, (name, data) in enumerate(streams.items(), 1):
        right = number + 1 if number < len(streams) else free
        directory += entry(name, 2, right, free, len(table), 4096)
        body += data.ljust(4096, b"\0")
        chain(8)
    first, sectors = len(table), -(-len(directory) // 512)
    chain(sectors)
    head = bytes.fromhex("d0cf11e0a1b11ae1") + struct.pack(
        "<16x5H6x10I", 0x3E, 3, 0xFFFE, 9, 6, 0, 1, first, 0, 4096, end, 0, end, 0, 0
    )
    allocation = struct.pack(f"<{len(table)}I", *table).ljust(512, b"\xff")
    return head.ljust(512, b"\xff") + allocation + body + directory.ljust(512 * sectors, b"\0")


def write_dicom(path, pixels, photometric="MONOCHROME2", **attributes):
    import pydicom

    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(pixels, photometric, 8 * pixels.itemsize)
    dataset.update(attributes)
    dataset.save_as(path, enforce_file_format=True)
    return path


def dicom_item(**attributes):
    """A sequence of one item."""
    import pydicom

    (item := pydicom.Dataset()).update(attributes)
    return [item]


def write_lsm(path, tiles, places, axis):
    """16-bit tiles (M) or positions (P) with pixels of 1 µm. Each page has a thumbnail after it."""
    header = np.zeros((), tifffile.TIFF.CZ_LSMINFO)
    stated = {
        "MagicNumber": 67127628,
        "StructureSize": header.nbytes,
        f"Dimension{axis}": len(tiles),
    }
    stated |= {f"Dimension{name}": 1 for name in ("Z", "Channels", "Time")}
    stated |= {"DimensionY": tiles.shape[1], "DimensionX": tiles.shape[2]}
    stated |= {f"VoxelSize{name}": 1e-6 for name in "XYZ"}
    stated |= {
        "OffsetTilePositions" if axis == "M" else "OffsetPositions": (end := 2 * tiles.nbytes)
    }
    for name, value in stated.items():
        header[name] = value
    with tifffile.TiffWriter(path) as file:
        for tile in tiles:
            tag = 34412, "B", header.nbytes, header.tobytes(), True
            file.write(tile, metadata=None, extratags=[tag])
            file.write(np.zeros((8, 8), np.uint8), metadata=None, subfiletype=1)
    positions = np.array([(x, y, 0) for y, x in places]) * 1e-6
    table = struct.pack("<I", len(places)) + positions.tobytes()
    path.write_bytes(path.read_bytes().ljust(end, b"\0") + table)
    return path


def write_video(path, frames, codec, layout, rotation=0, mirrored=False, **options):
    import av

    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=25, options=options)
        stream.codec_context.height, stream.codec_context.width = frames.shape[1:3]
        stream.codec_context.pix_fmt = layout
        if rotation or mirrored:
            stream.set_display_rotation(rotation, hflip=mirrored)
        given = f"rgb{'24' if frames.itemsize == 1 else '48le'}" if frames.ndim == 4 else layout
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format=given)))
        container.mux(stream.encode())
    return path


def write_ome_set(folder, images, names=("DAPI", "GFP"), holder=None):
    """`images` holds for each OME image its (T, C, Y, X) pixels, and a file's name by (t, c).

    With `holder`, only the file of that name has the metadata, and the others point to it.
    """
    pages, described = {}, ""
    for number, (pixels, file_of) in enumerate(images):
        times, channels, rows, columns = pixels.shape
        described += (
            f'<Image ID="Image:{number}" Name="Pos{number}"><Pixels DimensionOrder="XYCZT" '
            f'Type="uint16" SizeX="{columns}" SizeY="{rows}" SizeZ="1" SizeC="{channels}" '
            f'SizeT="{times}" PhysicalSizeX="0.5" PhysicalSizeY="0.5">'
            + "".join(f'<Channel Name="{name}" SamplesPerPixel="1"/>' for name in names)
        )
        for t, c in np.ndindex(times, channels):
            own = pages.setdefault(name := file_of(t, c), [])
            described += (
                f'<TiffData FirstT="{t}" FirstC="{c}" IFD="{len(own)}" PlaneCount="1">'
                f'<UUID FileName="{name}">urn:uuid:{name}</UUID></TiffData>'
            )
            own.append(pixels[t, c])
        described += "</Pixels></Image>"
    document = (
        '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{}">{}</OME>'
    )
    for name, own in pages.items():
        inner = described if holder in (None, name) else f'<BinaryOnly MetadataFile="{holder}"/>'
        options = {"description": document.format(name, inner), "photometric": "minisblack"}
        tifffile.imwrite(folder / name, np.stack(own), metadata=None, **options)
    if holder and holder not in pages:
        (folder / holder).write_text(document.format(holder, described))
