from tb_debugger_plugin.probes.support.variables import names_of


def test_a_variable_names_an_item_unless_a_loop_has_left_it_there():
    weight, bias = pair = [object(), object()]
    master = [object(), object()]
    for last in master:  # noqa: B007
        pass
    names = names_of([*pair, *master])
    found = [names[id(each)] for each in (weight, bias, master[0], last)]
    assert found == ["weight", "bias", "master[0]", "master[1]"]
