package imds

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestAgainstAmazonsMock(t *testing.T) {
	testenv.Program(t, "ec2-metadata-mock")
	if !testenv.Isolate(t) {
		return
	}
	testenv.Serve(t, "127.0.0.1:1338", "ec2-metadata-mock", "--imdsv2", "-n", "127.0.0.1", "-p", "1338")
	layer, err := New("http://127.0.0.1:1338").Read(t.Context())
	must.NoError(t, err)
	must.Eq(t, &structs.CloudInstance{
		Provider: "aws", InstanceID: "i-1234567890abcdef0", InstanceType: "m4.xlarge", Region: "us-east-1",
		VPC: "vpc-d295a6a7", Subnet: "subnet-0ac62554", SecurityGroups: []string{"sg-0b07f8f6cb485d4df"}, Disks: 2,
	}, layer.Cloud)
	must.Eq(t, "us-east-1a", layer.Zone)
	must.Eq(t, "m4.xlarge", layer.Attributes["platform.aws.instance-type"])
	must.MapLen(t, len(attributes), layer.Attributes)
}

func TestNothingIsReadWithoutAToken(t *testing.T) {
	var reads atomic.Int32
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			reads.Add(1)
		}
		w.WriteHeader(http.StatusForbidden)
	}))
	defer service.Close()
	_, err := New(service.URL).Read(t.Context())
	must.Error(t, err)
	must.Zero(t, reads.Load())
}

func TestAServiceThatKnowsNoInstance(t *testing.T) {
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", "60")
		if r.Method == http.MethodGet {
			w.WriteHeader(http.StatusNotFound)
		}
		_, _ = w.Write([]byte("token"))
	}))
	defer service.Close()
	_, err := New(service.URL).Read(t.Context())
	must.ErrorContains(t, err, "does not name the instance")
}
