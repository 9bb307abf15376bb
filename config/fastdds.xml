<?xml version="1.0" encoding="UTF-8"?>
<!-- A shared memory transport sized for whole images and clouds. Camera and LiDAR drivers and bag players need the segment; the
     planner needs the queue, since a full-HD image is about 100 fragments. Set FASTDDS_DEFAULT_PROFILES_FILE (up to
     Jazzy, FASTRTPS_DEFAULT_PROFILES_FILE) to this file. Each process uses 64 MiB of /dev/shm. UDP remains enabled on
     every interface. -->
<profiles xmlns="http://www.eprosima.com">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>shm</transport_id>
      <type>SHM</type>
      <segment_size>67108864</segment_size>
      <port_queue_capacity>8192</port_queue_capacity>
    </transport_descriptor>
    <transport_descriptor>
      <transport_id>udp</transport_id>
      <type>UDPv4</type>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="large_messages" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>shm</transport_id>
        <transport_id>udp</transport_id>
      </userTransports>
      <useBuiltinTransports>false</useBuiltinTransports>
    </rtps>
  </participant>
</profiles>
