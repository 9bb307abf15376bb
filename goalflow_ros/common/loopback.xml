<?xml version="1.0" encoding="UTF-8"?>
<!-- With the range LOCALHOST, ROS adds a UDP transport that announces itself to this machine alone. This profile adds
     no other, turns away whoever knocks from elsewhere, and has room for whole images in shared memory. -->
<profiles xmlns="http://www.eprosima.com">
  <transport_descriptors><transport_descriptor>
    <transport_id>shm</transport_id><type>SHM</type><segment_size>67108864</segment_size>
    <port_queue_capacity>8192</port_queue_capacity>
  </transport_descriptor></transport_descriptors>
  <participant profile_name="loopback" is_default_profile="true"><rtps>
    <builtin><discovery_config>
      <ignoreParticipantFlags>FILTER_DIFFERENT_HOST</ignoreParticipantFlags>
    </discovery_config></builtin>
    <userTransports><transport_id>shm</transport_id></userTransports>
    <useBuiltinTransports>false</useBuiltinTransports>
  </rtps></participant>
</profiles>
