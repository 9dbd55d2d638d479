<!--
  A node for libvirt. The lab fills in the words between @ signs, and leaves out
  either the <kernel> line (for UEFI) or the <loader> and <nvram> lines (for
  BIOS). A disk that has a boot sector of its own needs none of the three.
-->
<domain type='@TYPE@'>
  <name>@NAME@</name>
  <memory unit='MiB'>1536</memory>
  <vcpu>@PROCESSORS@</vcpu>
  <os>
    <type arch='x86_64' machine='pc'>hvm</type>
    <kernel>@DIRECTORY@/grub.img</kernel>
    <loader readonly='yes' type='pflash'>/usr/share/OVMF/OVMF_CODE_4M.fd</loader>
    <nvram>@DIRECTORY@/nvram.fd</nvram>
  </os>
  <features>
    <acpi/>
  </features>
  <!-- A rollback needs both: a reboot must start the guest again, and the watchdog must reset it. -->
  <on_reboot>restart</on_reboot>
  <devices>
    <watchdog model='i6300esb' action='reset'/>
    <disk type='file' device='disk'>
      <driver name='qemu' type='raw'/>
      <source file='@DIRECTORY@/disk.img'/>
      <target dev='vda' bus='virtio'/>
    </disk>
    <interface type='bridge'>
      <source bridge='br0'/>
      <target dev='@NAME@'/>
      <mac address='@MAC@'/>
      <model type='virtio'/>
      <rom enabled='no'/>
    </interface>
    <serial type='pty'>
      <log file='@LOG@' append='on'/>
    </serial>
    <rng model='virtio'>
      <backend model='random'>/dev/urandom</backend>
    </rng>
    <controller type='usb' model='none'/>
    <memballoon model='none'/>
  </devices>
</domain>
