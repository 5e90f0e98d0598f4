from fastml.core.errors import listed


def test_a_list_for_a_message_is_short_and_says_what_it_left_out():
    assert (listed([]), listed(["a\n", 1])) == ("none", "'a\\n', 1")
    assert listed(iter(range(2030))).endswith("28, 29 and 2,000 more")
    assert listed(["x" * 1000]) == f"'{'x' * 59}..."
