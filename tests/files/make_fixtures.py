"""Rewrites fixtures/ with NumPy and safetensors. fixture_values.hpp states the same values."""

import json
import zlib
from pathlib import Path

import numpy as np
import torch
from safetensors import deserialize
from safetensors.torch import save, save_file

FOLDER = Path(__file__).parent / "fixtures"
CODES = ["b1", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"]
LAMINAS_OWN = ["b1", "u1", "i4", "i8", "bf16", "f4", "f8"]


def values(code):
    """A 2x3 array that reaches the ends of its type's range."""
    if code == "b1":
        flat = [0, 1, 1, 0, 0, 1]
    elif code[0] == "f":
        flat = [-2.5, 0, 0.375, 2**-24, 2**15, np.inf]
    else:
        limits = np.iinfo(code)
        flat = [limits.min, 1, 2, 3, 100, min(limits.max, 2**63 - 1)]
    return np.array(flat, code).reshape(2, 3)


def checksums(tensors):
    """As docs/files.md defines them, for a file without other metadata."""
    sums = {"__metadata__": 0}
    for name, stored in deserialize(save(tensors)):
        kind = f"{stored['dtype']}[{','.join(map(str, stored['shape']))}]"
        sums[name] = zlib.crc32(kind.encode() + stored["data"])
    return json.dumps(sums, separators=(",", ":"), sort_keys=True, ensure_ascii=False)


def main():
    FOLDER.mkdir(exist_ok=True)
    for code in CODES:
        np.save(FOLDER / f"{code}.npy", values(code))
        if code[1] != "1":
            np.save(FOLDER / f"{code}-big.npy", values(code).astype(">" + code))
    np.save(FOLDER / "fortran.npy", np.asfortranarray(np.arange(24, dtype=">i2").reshape(2, 3, 4)))
    np.save(FOLDER / "scalar.npy", np.float64(1.5))
    np.save(FOLDER / "vector.npy", np.array([1, 2, 3], "i4"))
    np.save(FOLDER / "empty.npy", np.zeros((0, 3), "f4"))
    with open(FOLDER / "version3.npy", "wb") as file:
        np.lib.format.write_array(file, values("f4"), version=(3, 0))

    tensors = {code: torch.from_numpy(values(code)) for code in CODES}
    tensors["bf16"] = tensors["f4"].bfloat16()
    save_file(tensors, FOLDER / "every_type.safetensors")
    own = {code: tensors[code] for code in LAMINAS_OWN}
    own |= {"scalar": torch.tensor(7), "empty": torch.zeros(0, 3), 'naïve "name"': torch.ones(1)}
    save_file(own, FOLDER / "written.safetensors", {"format": "pt"})
    save_file(own, FOLDER / "checked.safetensors", {"lamina.checksums": checksums(own)})

    every_byte = torch.arange(256, dtype=torch.uint8)
    eights = {}
    for kind in ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu"]:
        eights[kind] = every_byte.clone().view(getattr(torch, f"float8_{kind}"))
        eights[kind + ".wide"] = eights[kind].float()
    save_file(eights, FOLDER / "eight_bits.safetensors")

    arrays = {"x": values("f4"), "labels/é": values("i2").astype(">i2")}
    np.savez(FOLDER / "stored.npz", **arrays)
    np.savez_compressed(FOLDER / "deflated.npz", **arrays)


if __name__ == "__main__":
    main()
