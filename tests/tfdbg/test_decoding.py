from tests.support.processes import PROGRAMS, python


def test_random_tensors_decode_to_what_tensorflow_holds(tmp_path):
    """The property is checked in a program of its own, which has TensorFlow."""
    with python(PROGRAMS / "decoding.py", cwd=tmp_path) as program:
        assert program.finish() == "500 tensors of 20 dtypes\n"
