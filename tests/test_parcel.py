import numpy as np
import pytest
import safetensors.numpy
from helpers import same_arrays

from fedcl.config.models import ImageArchitecture
from fedcl.federation.flower import pack
from fedcl.learning.cxr import ChestXray
from fedcl.learning.weights import load_weights, to_arrays
from fedcl.parcel import Parcel, ParcelError

SMALL = Parcel({"weights": {"a": np.arange(6.0).reshape(2, 3)}}, {"seed": 1})


def test_densenet_keeps_every_name_shape_dtype_and_value():
    task = ChestXray(ImageArchitecture())
    model, other = task.build_model(21), task.build_model(21)
    model.features.norm0.num_batches_tracked.fill_(2**40 + 1)
    sent = to_arrays(model.state_dict())
    record = pack(Parcel({"weights": sent}).to_bytes())
    (array,) = record.array_records["parcel"].values()
    received = Parcel.from_bytes(array.data).arrays["weights"]
    load_weights(other, received)
    assert len(sent) == 727
    assert received["features.norm0.num_batches_tracked"].shape == ()
    assert same_arrays(sent, received)
    assert same_arrays(sent, to_arrays(other.state_dict()))


def test_the_digest_follows_the_content_and_not_the_memory_layout():
    array = SMALL.arrays["weights"]["a"]
    assert Parcel({"weights": {"a": np.asfortranarray(array)}}, SMALL.meta).digest == SMALL.digest
    others = [
        Parcel(SMALL.arrays, {"seed": 2}),
        Parcel({"fisher": {"a": array}}, SMALL.meta),
        Parcel({"weights": {"a": array.reshape(3, 2)}}, SMALL.meta),
        Parcel({"weights": {"a": array + 1}}, SMALL.meta),
    ]
    assert SMALL.digest not in {parcel.digest for parcel in others}


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[:-9],
        lambda content: b"",
        lambda content: content.replace(np.float64(5).tobytes(), np.float64(6).tobytes()),
    ],
)
def test_a_damaged_file_is_named(damage, tmp_path):
    (tmp_path / "step").write_bytes(damage(SMALL.to_bytes()))
    with pytest.raises(ParcelError, match="step: damaged"):
        Parcel.load(tmp_path / "step")


def test_a_later_format_is_refused():
    content = safetensors.numpy.save({"header": np.frombuffer(b'{"format": 2}', np.uint8)})
    with pytest.raises(ParcelError, match="newer fedcl"):
        Parcel.from_bytes(content)
