"""Ray's provider that starts nodes as processes of this host. The autoscaler imports it."""

from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider


class Provider(FakeMultiNodeProvider):
    """A group must state its memory, since every task asks for some, and Ray's class cannot start a node with it."""

    def create_node_with_resources_and_labels(self, node_config, tags, count, resources, labels):
        others = {name: amount for name, amount in resources.items() if name != "memory"}
        super().create_node_with_resources_and_labels(node_config, tags, count, others, labels)
