import pytest

from prep.config.signatures import first_change, manifest_files, stat_files


@pytest.mark.parametrize(
    ("name", "column", "old", "new"), [("reco2dur", "duration", 1, 22), ("spk2gender", "gender", "m", "f")]
)
def test_an_edit_to_any_file_that_gives_a_column_counts_as_a_change(read, save, tmp_path, name, column, old, new):
    save("data/wav.scp", "a a.wav\n")
    save("data/utt2spk", "a a\n")
    file = save(f"data/{name}", f"a {old}\n")
    assert read(file.parent)[0][column] == old
    signatures = stat_files(manifest_files({"path": str(file.parent), "format": "kaldi"}), tmp_path, ())
    assert first_change(signatures, tmp_path) is None
    file.write_text(f"a  {new}\n")
    assert first_change(signatures, tmp_path) == f"{file} was edited"
