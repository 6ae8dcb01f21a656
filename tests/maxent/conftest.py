import tarfile

import pytest


@pytest.fixture(scope="session")
def languages(shared, tmp_path_factory):
    """The folder of the 124 Tesar-Smolensky languages."""
    folder = tmp_path_factory.mktemp("languages")
    with tarfile.open(shared / "data/maxent/input_files.tar.xz", "r|xz") as archive:
        for member in archive:
            if member.isfile() and "TesarSmolensky" in member.name:
                (folder / member.name.rpartition("/")[2]).write_bytes(archive.extractfile(member).read())
    return folder


@pytest.fixture
def stress():
    """Two words, whose stress is heard and whose feet are not."""
    return """UR,SR,p,HR,Trochee,Iamb,Left,Right
tata
,TAta,0
,,,(TAta),0,1,0,0
,taTA,1
,,,(taTA),1,0,0,0
tatata
,TAtata,0
,,,(TAta)ta,0,1,0,1
,taTAta,1
,,,(taTA)ta,1,0,0,1
,,,ta(TAta),0,1,1,0
,tataTA,0
,,,ta(taTA),1,0,1,0
"""
