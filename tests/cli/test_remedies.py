import importlib
import os

import pytest
import tensorflow_datasets as tfds
from etils import epy

from shardwriter.remedies import remedy_for

with epy.lazy_imports():
    import absent_lazy


def remedy_when(action):
    with pytest.raises(Exception) as raised:
        action()
    return remedy_for(raised.value)


def test_remedies_for_errors_that_come_during_a_build(monkeypatch, tmp_path):
    assert remedy_when(lambda: tfds.core.lazy_imports.bs4).endswith("pip install beautifulsoup4")
    assert remedy_when(lambda: absent_lazy.load).endswith("pip install absent-lazy")
    assert remedy_when(lambda: importlib.import_module("numpy.absent")) is None
    assert remedy_when(lambda: 1 / 0) is None
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "apt-get install ffmpeg" in remedy_when(lambda: tfds.core.utils.ffmpeg_run(["-version"]))


def test_remedies_for_nltks_data():
    import nltk
    from tensorflow_datasets.datasets.big_patent import big_patent_dataset_builder

    assert remedy_when(lambda: nltk.data.find("corpora/absent")).endswith("-m nltk.downloader absent")
    if os.path.exists(nltk.__path__[0] + "/nltk_data"):
        pytest.skip("this install has the word list")
    assert "nltk.download('words'" in remedy_when(big_patent_dataset_builder._get_english_words)
