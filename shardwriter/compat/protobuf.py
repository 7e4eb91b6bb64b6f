"""Message classes, in any version of protobuf."""

from typing import Any

from google.protobuf import descriptor_pool, message_factory


def message_class(file: Any, name: str) -> Any:
    """Return the class of a message.

    `file` is a FileDescriptorProto. It gets a pool of its own, so that its names clash with nobody's.
    """
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    make = getattr(message_factory, "GetMessageClass", None) or message_factory.MessageFactory(pool).GetPrototype
    return make(pool.FindMessageTypeByName(name))
