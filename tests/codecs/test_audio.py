import io
import pickle

import numpy as np
import pytest
import soundfile

import shardline as sl
from shardline.codecs import audio
from tests.support import python, shared, write_tar

FORMATS = {"wav": ("WAV",), "flac": ("FLAC",), "mp3": ("MP3",), "ogg": ("OGG",), "opus": ("OGG", "OPUS")}
WITHOUT_SOUNDFILE = "import sys; sys.modules['soundfile'] = None; import shardline as sl; data = sl.open(sys.argv[1]); "


def recording(extension, frames, rate=16000, channels=1):
    """Noise and then silence, so that a variable bit rate varies."""
    values = np.random.default_rng(frames).uniform(-0.5, 0.5, (frames, channels))
    values[frames // 3 :] = 0
    stream, (kind, *subtype) = io.BytesIO(), FORMATS[extension]
    soundfile.write(stream, values, rate, *subtype, format=kind)
    return stream.getvalue()


def clips(folder, extension, contents):
    return sl.open(write_tar(folder / "a.tar", [(f"{at}.{extension}", data) for at, data in enumerate(contents)]))


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize("extension", FORMATS)
def test_clips_bucket_by_their_headers_and_pad(tmp_path, extension, channels):
    lengths = [9000, 3000, 8000, 2000]
    contents = [recording(extension, length, channels=channels) for length in lengths]
    data = clips(tmp_path, extension, contents)
    assert [data.columns[extension + name].tolist() for name in audio.COLUMNS] == [lengths, [16000] * 4, [channels] * 4]
    batches = list(data.bucket(f"{extension}.length", size=2).decode().pad().prefetch(to="numpy"))
    assert [batch[f"{extension}_lengths"].tolist() for batch in batches] == [[2000, 3000], [8000, 9000]]
    for batch in batches:
        assert type(batch[extension]) is np.ndarray and batch[extension].dtype == np.float32
        for row, at in zip(batch[extension], batch["__index__"], strict=True):
            expected, _ = soundfile.read(io.BytesIO(contents[at]), dtype="float32")
            np.testing.assert_allclose(row[: len(expected)], expected, atol=1e-6, strict=True)
            assert not row[len(expected) :].any()


def test_real_speech_needs_no_repacking():
    data = sl.open(shared("wds", "wenet-shards_000000000.tar"))
    fields = {"wav": None, "txt": None, "rate": sl.Column("wav.sample_rate")}
    [batch] = data.bucket("wav.length", size=2).decode(fields).pad().prefetch()
    assert batch["wav"].shape == (2, 139680)
    assert (batch["wav_lengths"].tolist(), batch["rate"].tolist()) == ([68496, 139680], [16000, 16000])


def test_real_filterbanks_bucket_and_pad():
    data = sl.open(shared("wds", "lhotse-features.000000.tar"))
    [batch] = data.bucket("npy.length", size=2).decode(["npy"]).pad().prefetch()
    assert 985 in batch["npy_lengths"].tolist() and batch["npy"].shape[::2] == (2, 80)


@pytest.mark.parametrize(
    "stages",
    [lambda b: b, lambda b: b.pad(), lambda b: b.map(lambda sample: {"wav": 2 * sample["wav"][:50]}).pad()],
    ids=["stack", "pad", "map"],
)
def test_mixed_rates_in_a_batch_are_an_error(tmp_path, stages):
    data = clips(tmp_path, "wav", [recording("wav", 100), recording("wav", 100, 8000)])
    with pytest.raises(sl.StageError, match=r"key '1', member 'wav'.* mixes sample rates.* 8000 Hz.* 16000 Hz"):
        list(stages(data.batch(2).decode()).prefetch())
    assert len(list(stages(data.batch(1).decode()).prefetch())) == 2


@pytest.mark.parametrize("stages", [lambda b: b, lambda b: b.pad()], ids=["stack", "pad"])
def test_mixed_channels_in_a_batch_are_an_error(tmp_path, stages):
    data = clips(tmp_path, "wav", [recording("wav", 100), recording("wav", 100, channels=2)])
    with pytest.raises(sl.StageError, match=r"key '1', member 'wav'.* mixes mono audio.* several channels"):
        list(stages(data.batch(2).decode()).prefetch())


def test_resampling_in_map_makes_mixed_rates_fit(tmp_path):
    data = clips(tmp_path, "wav", [recording("wav", 100), recording("wav", 100, 8000)])
    thin = lambda sample: {"wav": np.asarray(sample["wav"])[:: sample["wav"].sample_rate // 8000]}  # noqa: E731
    [batch] = data.batch(2).decode().map(thin).pad().prefetch()
    assert batch["wav_lengths"].tolist() == [50, 100]


def test_a_waveform_keeps_its_rate_between_processes_and_reduces_to_numbers():
    waveform = audio.decode(recording("flac", 300, 22050))
    copy = pickle.loads(pickle.dumps(waveform))
    assert copy.sample_rate == 22050 and (copy == waveform).all()
    assert type(waveform.max()) is np.float32


@pytest.mark.parametrize("extension", FORMATS)
def test_the_start_of_a_file_gives_its_length_or_none(extension):
    data = recording(extension, 160_000)
    length = None if FORMATS[extension][0] == "OGG" else 160_000
    assert audio.describe(memoryview(data)[: len(data) // 2], len(data)) == (length, 16000, 1)


def test_a_clip_of_many_megabytes_has_its_length(tmp_path):
    data = clips(tmp_path, "wav", [recording("wav", 5_000_000), recording("wav", 10)])
    assert data.columns["wav.length"].tolist() == [5_000_000, 10]


def test_an_mp3_with_no_count_of_its_frames_is_decoded_to_its_end():
    data = recording("mp3", 160_000)
    bare = data[data.index(data[:2], 100) :]
    assert b"Xing" not in bare and 160_000 <= len(audio.decode(bare)) < 162_000


@pytest.mark.parametrize(("count", "cause"), [(2**36 - 1, "announces over"), (0, "does not tell its length")])
def test_a_flac_header_with_no_usable_length_is_refused(tmp_path, count, cause):
    data = bytearray(recording("flac", 1000))
    data[21:26] = (int.from_bytes(data[21:26], "big") >> 36 << 36 | count).to_bytes(5, "big")
    with pytest.raises(sl.DecodeError, match=f"key '0', member 'flac'.*{cause}"):
        list(clips(tmp_path, "flac", [bytes(data)]).batch(1).decode().prefetch())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("extension", FORMATS)
def test_damaged_files_are_indexed_and_then_decoded_or_skipped(tmp_path, extension):
    rng, sound, contents = np.random.default_rng(0), recording(extension, 2000), [b"", b"not audio"]
    for _ in range(40):
        data = np.frombuffer(sound, np.uint8)[: rng.integers(200, 2 * len(sound))].copy()
        data[rng.integers(0, 200, 2)] = rng.integers(0, 256, 2)
        contents.append(data.tobytes())
    loader = clips(tmp_path, extension, [sound] * 50 + contents).batch(1).decode().prefetch(on_error="skip")
    kept = sum(int(batch["__valid__"].sum()) for batch in loader)
    assert 50 <= kept == 92 - loader.stats()["skipped"] <= 90


def test_without_soundfile_shards_open_and_decoding_names_the_extra(tmp_path):
    path = write_tar(tmp_path / "a.tar", [("0.wav", recording("wav", 100))])
    code = WITHOUT_SOUNDFILE + "print(len(data[0]['wav'])); list(data.batch(1).decode().prefetch(to='numpy'))"
    done = python("-c", code, path, check=False)
    assert done.stdout == "244\n" and "pip install 'shardline[audio]'" in done.stderr


def test_lengths_appear_once_soundfile_is_installed(tmp_path):
    path = write_tar(tmp_path / "a.tar", [("0.wav", recording("wav", 100))])
    python("-c", WITHOUT_SOUNDFILE, path)
    assert sl.open(path).columns["wav.length"].tolist() == [100]
