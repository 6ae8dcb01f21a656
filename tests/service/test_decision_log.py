from tests.outputs.support import dispatch, notice, updated


async def test_a_nodes_decisions_include_those_that_list_it_in_nodes(embedded, store):
    log = (await embedded(store=store)).service.store.decisions
    shared = dispatch("olt", nodes=("pon-1", "pon-10", 'pön "2"'))
    log.add([shared, notice("pon-1", nodes=("pon-1", "pon-3")), dispatch("hub", reason='"nodes": pon-1')])

    def about(node, **filters):
        return [each.id for each in log.page(node=node, **filters).decisions]

    assert about("pon-1") == ["n-pon-1", "d-olt"]
    assert about("pon-1", kind="dispatch") == about("olt") == about('pön "2"') == ["d-olt"]
    assert about("pon-1", before=log.page(node="pon-1", limit=1).before) == ["d-olt"]
    assert about("pon") == []
    log.add([updated(shared, nodes=("pon-10",))])
    assert about("pon-1") == ["n-pon-1"]
